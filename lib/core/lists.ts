export const sum = (numbers: number[]): number => numbers.reduce((total, each) => total + each, 0);

export function chunks<T>(items: T[], size: number): T[][] {
  return Array.from({ length: Math.ceil(items.length / size) }, (_, at) =>
    items.slice(at * size, (at + 1) * size),
  );
}

/** `Map.groupBy`, which Node 20 lacks. */
export function groupBy<T>(items: Iterable<T>, keyOf: (item: T) => string): Map<string, T[]> {
  const groups = new Map<string, T[]>();
  for (const item of items) {
    const key = keyOf(item);
    const group = groups.get(key);
    if (group) group.push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

/** Merges items that differ only in the number under `key`. */
export function addUp<Key extends string, Item extends Record<Key, number>>(key: Key, items: Item[]): Item[] {
  const alike = groupBy(items, (item) => JSON.stringify({ ...item, [key]: 0 }));
  return [...alike.values()].flatMap((same) =>
    same.slice(0, 1).map((first) => ({ ...first, [key]: sum(same.map((item) => item[key])) })),
  );
}

/** For finding the one item to blame. A single item has no halves. */
export function halves<T>(items: T[]): T[][] {
  const middle = items.length >> 1;
  return middle > 0 ? [items.slice(0, middle), items.slice(middle)] : [];
}

/** Adds the numbers that have the same name. */
export function addCounts(...counts: (Record<string, number> | undefined)[]): Record<string, number> {
  const total: Record<string, number> = {};
  for (const [name, amount] of counts.flatMap((each) => Object.entries(each ?? {}))) {
    total[name] = (total[name] ?? 0) + amount;
  }
  return total;
}
