/**
 * The strongly connected components of a graph, each after those that it points to. This is Tarjan's algorithm, with
 * a stack of its own, since a chain may be far longer than the call stack is deep.
 */
export function components<Node>(nodes: Node[], targetsOf: (node: Node) => Node[]): Node[][] {
  const found: Node[][] = [];
  /** The nodes that have no component yet. */
  const open: Node[] = [];
  /** A node's place in `open`, or Infinity once it has left. */
  const places = new Map<Node, number>();
  const path: { place: number; low: number; targets: Node[] }[] = [];
  function enter(node: Node): void {
    path.push({ place: open.length, low: open.length, targets: [...targetsOf(node)] });
    places.set(node, open.length);
    open.push(node);
  }

  for (const start of nodes) {
    if (!places.has(start)) enter(start);
    for (let top = path.at(-1); top; top = path.at(-1)) {
      const target = top.targets.pop();
      if (target !== undefined) {
        const place = places.get(target);
        if (place === undefined) enter(target);
        else top.low = Math.min(top.low, place);
        continue;
      }
      path.pop();
      const caller = path.at(-1);
      if (caller && top.low < top.place) {
        caller.low = Math.min(caller.low, top.low);
        continue;
      }
      const members = open.splice(top.place);
      for (const member of members) places.set(member, Infinity);
      found.push(members);
    }
  }
  return found;
}
