// Random schemas, with keys of every kind in every direction. GRAPH_CASES=300 tries that many, from GRAPH_SEED.
import fc from "fast-check";
import { range, setup } from "../support/engine.ts";

const SEED = Number(process.env.GRAPH_SEED ?? 20261225);
const CASES = Number(process.env.GRAPH_CASES ?? 12);
const [TABLES, ROWS] = [4, 6];
const EXPIRED = [1, 2, 3];

const table = fc.nat(TABLES - 1);
const link = fc.record({
  kind: fc.constantFrom("no action", "no action", "cascade", "cascade", "set null", "belongsTo"),
  /** For each row of the child: its parent, or none. */
  parents: fc.array(fc.option(fc.integer({ min: 1, max: ROWS }), { freq: 3 }), {
    minLength: ROWS,
    maxLength: ROWS,
  }),
});
const graph = fc
  .record({
    tree: fc.tuple(
      ...range(1, TABLES - 1).map((child) => fc.tuple(fc.constant(child), fc.nat(child - 1), link)),
    ),
    others: fc.array(fc.tuple(table, table, link), { maxLength: 3 }),
    chain: fc.option(link, { freq: 3 }),
    kept: fc.array(fc.tuple(table, fc.integer({ min: 1, max: ROWS })), { maxLength: 2 }),
    hasResources: fc.boolean(),
    isAll: fc.boolean(),
  })
  .map(({ tree, others, chain, ...rest }) => ({
    ...rest,
    links: [...tree, ...others, ...(chain ? [[0, 0, { ...chain, kind: "cascade" }]] : [])].map(
      ([child, parent, each], index) => ({
        ...each,
        child,
        parent,
        column: `c${index}`,
      }),
    ),
  }));

const schemaOf = ({ links }) =>
  [
    "drop schema public cascade; create schema public;",
    ...range(0, TABLES - 1).map(
      (n) => `create table t${n} (id int primary key); insert into t${n} select generate_series(1, ${ROWS});`,
    ),
    ...links.map(
      ({ child, parent, column, kind, parents }) =>
        `alter table t${child} add ${column} int ${kind === "belongsTo" ? "" : `references t${parent} on delete ${kind}`};
        update t${child} set ${column} = (array[${parents.map(String)}]::int[])[id];`,
    ),
  ].join("\n");

const tablesOf = ({ links, kept, hasResources }) =>
  Object.fromEntries(
    range(0, TABLES - 1).map((n) => {
      const facts = {
        belongsTo: links
          .filter(({ child, kind }) => child === n && kind === "belongsTo")
          .map(({ parent, column }) => ({ table: `t${parent}`, join: { [column]: "id" } })),
        keep: kept.filter(([home]) => home === n).map(([, id]) => ({ where: `id = ${id}` })),
        resources: hasResources ? [{ call: `t${n}` }] : [],
      };
      return [`t${n}`, Object.fromEntries(Object.entries(facts).filter(([, list]) => list.length > 0))];
    }),
  );

/** The rows that go, as `t1/4`: the families of the largest set of expired rows that can go together. */
function model({ links, kept, isAll }) {
  const isKept = (row) => kept.some(([home, id]) => row === `t${home}/${id}`);
  const edges = links.flatMap(({ child, parent, kind, parents }) => {
    const isTaken = child !== 0 && (isAll ? kind !== "set null" : kind === "cascade");
    const effect = isTaken ? "takes" : kind === "set null" ? "writes" : "restricts";
    return parents.map((id, index) => ({
      from: `t${parent}/${id}`,
      to: `t${child}/${index + 1}`,
      effect,
      kind,
    }));
  });
  function settle(roots) {
    /** `with: all` follows no key to a row that refers to a survivor, and not to `root` too. */
    function effectOf({ effect, kind, to }, root) {
      const owners = edges
        .filter((edge) => edge.to === to && /^t0\/\d/.test(edge.from))
        .map(({ from }) => from);
      const isAnothers = !owners.includes(root) && owners.some((owner) => !roots.includes(owner));
      return effect === "takes" && kind === "no action" && isAnothers ? "restricts" : effect;
    }
    const leading = (rows, effect, root) =>
      edges.filter((edge) => effectOf(edge, root) === effect && rows.has(edge.from)).map(({ to }) => to);
    function familyOf(root) {
      const family = new Set([root]);
      for (const row of family) for (const child of leading(new Set([row]), "takes", root)) family.add(child);
      return family;
    }
    const going = new Set(roots.flatMap((root) => [...familyOf(root)]));
    const free = roots.filter((root) => {
      const family = familyOf(root);
      return (
        ![...family, ...leading(family, "writes", root)].some(isKept) &&
        leading(family, "restricts", root).every((row) => going.has(row))
      );
    });
    return free.length < roots.length ? settle(free) : [...going].sort();
  }
  return settle(EXPIRED.map((id) => `t0/${id}`));
}

test(
  "whole or gradually, just the model's rows go, each with its resources, and restore brings them back",
  async () => {
    const file = {};
    const db = await setup("", file);
    const everyRow = range(0, TABLES - 1)
      .map((n) => `select 't${n}/' || id from t${n}`)
      .join(" union all ");
    await fc.assert(
      fc.asyncProperty(graph, fc.boolean(), fc.constantFrom(2, 6), async (drawn, gradually, batchSize) => {
        await db.sql.unsafe(schemaOf(drawn));
        file.tables = tablesOf(drawn);
        const [before, rows, going] = [await db.snapshot(), await db.column(everyRow), model(drawn)];
        const called = new Set();
        const handlers = Object.fromEntries(
          Object.keys(file.tables).map((name) => [
            name,
            (some) => some.map(({ id }) => called.add(`${name}/${id}`)),
          ]),
        );
        const actions = [{ delete: { with: drawn.isAll ? "all" : [], gradually } }];
        const policy = {
          table: "t0",
          where: `id in (${EXPIRED})`,
          pace: { batchSize },
          undo: "1 day",
          actions,
        };

        const result = await db.run(policy, { handlers });

        expect(result).toMatchObject({ status: "done", errors: [] });
        const left = await db.column(everyRow);
        expect(rows.filter((row) => !left.includes(row)).sort()).toEqual(going);
        expect([...called].sort()).toEqual(drawn.hasResources ? going : []);
        if (going.length === 0) return;
        expect(await db.restore(result.runId)).toMatchObject({ conflicts: 0 });
        expect(await db.snapshot()).toEqual(before);
        await db.sql`delete from retention.pauses`;
      }),
      { seed: SEED, numRuns: CASES, endOnFailure: true },
    );
  },
  CASES * 10_000,
);
