import { restore, run } from "../../lib/index.ts";
import { fileOf, oldItems, setup } from "../support/engine.ts";
import { checked, saying } from "../support/guarantees.ts";
import { startProxy } from "../support/proxy.ts";

const dropping = (more = {}) => ({ ...oldItems, actions: [{ delete: { partitions: "drop" } }], ...more });

/** Partitions `p0` to `p3` of 20 days each, `p0` the oldest, with 10 rows each. `p2` straddles a cutoff of 30 days. */
const partitioned = (more = "") => `
  create table owners (id int primary key, days int); insert into owners values (0, 30), (1, 30);
  create table items (id int, at timestamptz not null, owner int references owners, pinned boolean, primary key (id, at))
    partition by range (at);
  do $$ begin for n in 0..3 loop
    execute format('create table p%s partition of items for values from (%L) to (%L)', n,
      now() - (80 - 20 * n) * interval '1 day', now() - (60 - 20 * n) * interval '1 day');
  end loop; end $$;
  create table others partition of items default;
  insert into items select n, now() - (79 - 2 * n) * interval '1 day', n % 2 from generate_series(0, 39) n;
  insert into items values (100, '2001-01-01');
  ${more}`;

const partitionsOf = (db) =>
  db.column("select relid::text from pg_partition_tree('items') where isleaf order by 1");
const reasonsIn = ({ detail }) =>
  Object.fromEntries(detail.partitions.map(({ name, reason, rows }) => [name, reason ?? rows]));

test("expired partitions are dropped, and the default and the straddling one go row by row", async () => {
  const db = await setup(partitioned());
  const plan = await db.plan(dropping());
  expect([plan.rows, reasonsIn(plan)]).toEqual([
    26,
    { p0: 10, p1: 10, p2: saying("straddles"), others: saying("default") },
  ]);

  expect(await db.run(dropping())).toMatchObject({ status: "done", rows: 26, partitionsDropped: 2 });
  expect([await partitionsOf(db), await db.count("items")]).toEqual([["others", "p2", "p3"], 15]);
  expect(await db.count("pg_class where relname in ('p0', 'p1')")).toBe(0);
});

test("the space of a dropped partition is not said to stay in the table", async () => {
  const db = await setup(partitioned("analyze; delete from others; delete from p2"));
  expect(await db.run(dropping())).toMatchObject({ rows: 20, reusableBytes: undefined });
});

test.each([
  ["keep", { keep: [{ where: "pinned" }] }],
  ["where", { where: "pinned is not true" }],
])("one row that %s spares keeps its partition", async (_, rule) => {
  const db = await setup(partitioned("update items set pinned = true where id = 3"));
  expect(reasonsIn(await db.plan(dropping(rule)))).toMatchObject({ p0: saying("kept"), p1: 10 });
  expect(await db.run(dropping(rule))).toMatchObject({ status: "done", rows: 25, partitionsDropped: 1 });
  expect(await db.ids("p0")).toEqual([3]);
});

test("a row that is pinned between the test and the lock stays", async () => {
  const db = await setup(partitioned());
  let isPinned = false;
  await db.runWith(dropping({ keep: [{ where: "pinned" }] }), async (statement) => {
    if (isPinned || !statement.startsWith("lock table")) return;
    isPinned = true;
    await db.sql`update items set pinned = true where id = 3`;
  });
  expect(await db.ids("p0")).toEqual([3]);
});

test("dates that stand for none keep a partition that has no lower bound", async () => {
  const db = await setup(`create table items (id int, at date) partition by range (at);
    create table p0 partition of items for values from (minvalue) to ('2001-01-01');
    insert into items values (1, '0001-01-01'), (2, '2000-01-01')`);
  expect(await db.run(dropping())).toMatchObject({ status: "done", rows: 1 });
  expect(await db.ids("items")).toEqual([1]);
});

test("each tenant's own period counts, and a run for one drops nothing", async () => {
  const db = await setup(partitioned("update owners set days = 55 where id = 1"));
  const after = { query: "select days from owners where id = items.owner", unit: "days", default: "30 days" };
  const policy = dropping({ groupBy: "owner", expire: { after } });
  expect(await db.run(policy, { group: 7 })).not.toHaveProperty("partitionsDropped");
  expect(await db.run(policy)).toMatchObject({ status: "done", partitionsDropped: 1 });
  expect(await db.ids("p1")).toEqual([13, 15, 17, 19]);
});

test.each([
  [
    "other rows",
    "create table notes (id int, at timestamptz, foreign key (id, at) references items on delete cascade)",
    {},
  ],
  [
    "trigger",
    `create table gone (id int); create function note() returns trigger language plpgsql as $$ begin insert into gone values (old.id); return old; end $$;
    create trigger note after delete on items for each row execute function note()`,
    {},
  ],
  ["publication", "set client_min_messages = error; create publication feed for table items", {}],
  [
    "earlier action",
    "create table copies (like items)",
    { actions: [{ copy: { into: "copies" } }, ...dropping().actions] },
  ],
])("%s: the rows go one by one, and then the empty partitions", async (reason, schema, rule) => {
  const db = await setup(partitioned(schema));
  expect(reasonsIn(await db.plan(dropping(rule))).p0).toMatch(reason);
  const batches = [];
  const onEvent = ({ type, rows }) => type === "batch" && batches.push(rows);
  expect(await db.run(dropping(rule), { onEvent })).toMatchObject({
    status: "done",
    rows: 26,
    partitionsDropped: 2,
  });
  expect(batches).toEqual([26]);
});

test("a partition on which a view depends is emptied and stays", async () => {
  const db = await setup(partitioned("create view first as table p0"));
  expect(await db.run(dropping())).toMatchObject({ status: "done", rows: 26, partitionsDropped: 1 });
  expect(await db.count("first")).toBe(0);
});

test("the guard holds a drop as it holds a delete", async () => {
  const db = await setup(partitioned());
  expect(await db.run(dropping({ guard: { maxRows: 25 } }))).toMatchObject({ status: "held", rows: 0 });
  expect(await db.count("items")).toBe(41);
});

test("a large partition counts by its estimate, against the guard too", async () => {
  const db = await setup(
    partitioned("analyze; update pg_class set relpages = 20000, reltuples = 2e7 where relname = 'p0'"),
  );
  const { rows, detail } = await db.plan(dropping({ guard: false }));
  expect([rows, detail.partitions.find(({ name }) => name === "p0")]).toEqual([
    1016,
    { name: "p0", drop: true, rows: 1000, estimated: true },
  ]);
  expect(await db.run(dropping({ guard: { maxRows: 999 } }))).toMatchObject({ status: "held" });
  expect(await db.run(dropping({ guard: false }))).toMatchObject({ rows: 1016, rowsEstimated: 1000 });
});

test("while the table stays locked its rows go one by one, and the run says why", async () => {
  const db = await setup(partitioned());
  await db.sql.begin(async (reader) => {
    await reader`select from items limit 1`;
    expect(await db.run(dropping())).toMatchObject({
      status: "done",
      rows: 26,
      warnings: expect.arrayContaining([saying("p0 was not dropped.*locked")]),
    });
  });
  expect(await db.run(dropping())).toMatchObject({ status: "done", rows: 0, partitionsDropped: 2 });
});

describe("with undo", () => {
  const undoable = dropping({ undo: "1 day" });

  test("a partition is set aside without its keys, and comes back under its name with a new column", async () => {
    const db = await setup(partitioned());
    const { runId } = await db.run(undoable);
    expect(await db.count("pg_constraint where contype = 'f' and conrelid::regclass::text ~ 'aside'")).toBe(
      0,
    );
    await db.sql`alter table items add column color text not null default 'red'`;

    expect(await db.restore(runId)).toMatchObject({
      conflicts: 0,
      tables: [{ table: "items", inserted: 26 }],
    });
    expect([await db.count("p0 where color = 'red'"), await db.count("items")]).toEqual([10, 41]);
    expect(await db.count("pg_constraint where conrelid = 'p0'::regclass and contype in ('f', 'p')")).toBe(2);
    expect(await db.count("retention.set_aside")).toBe(0);
  });

  test("its rows come back even where the default partition has rows of its range by now", async () => {
    const db = await setup(partitioned());
    const { runId } = await db.run(undoable);
    await db.sql`insert into items values (200, now() - interval '70 days')`;
    expect(await db.restore(runId)).toMatchObject({ conflicts: 0 });
    expect(await db.count("items")).toBe(42);
  });

  test("one that cannot be attached comes back row by row, and restore names the rows that cannot", async () => {
    const db = await setup(partitioned());
    const { runId } = await db.run(undoable);
    await db.sql.unsafe("delete from items where owner = 1; delete from owners where id = 1");
    expect((await db.restore(runId)).conflictDetails[0]).toMatch(/saved with the policy's row.*foreign key/);
    expect(await db.count("p0")).toBe(5);
    await db.sql`insert into owners values (1)`;
    expect(await db.restore(runId)).toMatchObject({ conflicts: 0 });
    expect(await db.count("p0")).toBe(10);
  });

  test("it is dropped when the undo period is over", async () => {
    const db = await setup(partitioned());
    await db.run(undoable);
    await db.sql`update retention.set_aside set expires_at = now() where id = 1`;
    await db.run(undoable);
    expect(await db.column("select tablename from pg_tables where tablename ~ '^aside'")).toEqual([
      "aside_2",
    ]);
  });

  test("a partition stays for as long as an earlier run's rows may have to go back into it", async () => {
    const db = await setup(partitioned("drop table others"));
    const { runId } = await db.run({ ...undoable, expire: { after: "70 days" } });
    expect(reasonsIn(await db.plan(undoable)).p0).toMatch("undo record");
    await db.run(undoable);
    expect(await db.restore(runId)).toMatchObject({ conflicts: 0, tables: [{ inserted: 5 }] });
  });

  test("a connection that is cut at any commit loses no row", async () => {
    const db = await setup(partitioned());
    const before = await db.snapshot();
    const proxy = await startProxy(db.url);
    let [commits, cutAt] = [0, 0];
    proxy.onReply = ({ committed }) => (committed && ++commits === cutAt ? "cut" : undefined);
    await db.run(dropping({ where: "false" }));
    for (let wasCut = true; wasCut; wasCut = commits >= cutAt) {
      [commits, cutAt] = [0, cutAt + (process.env.EVERY_CUT ? 1 : 9)];
      await run({ config: fileOf(undoable), database: proxy.url, workers: 1 });
      for (const runId of await db.column(
        "select run_id from retention.set_aside union select run_id from retention.undo_changes",
      ))
        await restore({ database: db.sql, runId });
      expect(await db.snapshot()).toEqual(before);
      await db.sql.unsafe("delete from retention.pauses; delete from retention.undo_changes");
    }
    proxy.stop();
    expect(cutAt).toBeGreaterThan(20);
  });
});

describe("check", () => {
  test("suggests the key", async () => {
    const db = await setup(partitioned());
    expect(await checked(db, oldItems, "warning")).toContainEqual(saying("partitions: drop"));
  });

  test("refuses it on a table that is not partitioned by the age", async () => {
    const db = await setup("create table items (id int, at timestamptz) partition by range (id)");
    expect(await checked(db, dropping(), "error")).toEqual([saying("partitioned by ranges")]);
  });

  test("refuses a role that does not own the partitions", async () => {
    const db = await setup(partitioned());
    const url = await db.role("grant all on items to :role");
    expect(await checked({ url }, dropping(), "error")).toEqual([saying("only their owner")]);
  });
});
