import { run } from "../../lib/index.ts";
import { oldItems, setup } from "../support/engine.ts";

const dropping = (more = {}) => ({ ...oldItems, actions: [{ delete: { partitions: "drop" } }], ...more });
const undoable = dropping({ undo: "1 day" });

/** `p0` has expired, with 10 rows, and `p1` has not. There is no default partition. */
const partitioned = (more = "") => `
  create table owners (id int primary key); insert into owners values (0), (1);
  create table items (
    id int, at date not null, owner int constraint owned references owners on delete cascade,
    size int default 1 constraint small check (size < 5), primary key (id, at)) partition by range (at);
  create table p0 partition of items for values from ('2001-01-01') to ('2002-01-01');
  create table p1 partition of items for values from ('2002-01-01') to (maxvalue);
  insert into items select n, '2001-02-03', n % 2 from generate_series(1, 10) n;
  insert into items values (11, now(), 0);
  ${more}`;

/** A hook for `runWith` that calls `act` before the first statement that matches. */
function before(pattern: RegExp, act) {
  let hasActed = false;
  return async (statement: string) => {
    if (hasActed || !pattern.test(statement)) return;
    hasActed = true;
    await act();
  };
}

describe("a partition that is set aside", () => {
  test("does not bring back a cascade that its table has given up", async () => {
    const db = await setup(partitioned());
    const { runId } = await db.run(undoable);
    await db.sql`alter table items drop constraint owned`;
    await db.restore(runId);
    await db.sql`delete from owners`;
    expect(await db.count("items")).toBe(11);
  });

  test("brings back a key and a check of its own", async () => {
    const db = await setup(
      partitioned(
        "alter table p0 add constraint own_key foreign key (size) references owners, add constraint own_check check (id > 0)",
      ),
    );
    const constraints = () =>
      db.column(
        "select conname from pg_constraint where conrelid = 'p0'::regclass and contype <> 'n' order by 1",
      );
    const all = await constraints();
    await db.restore((await db.run(undoable)).runId);
    expect(await constraints()).toEqual(all);
  });

  test.each([
    "alter size type bigint",
    "alter size type text, drop constraint small",
    "alter size set not null",
    "add check (size > 0)",
    "drop constraint small, add constraint small check (size < 9)",
    "alter size type numeric(4, 1)",
    "add twice int generated always as (size * 2) stored",
  ])("comes back after: %s", async (change) => {
    const db = await setup(partitioned());
    const { runId } = await db.run(undoable);
    await db.sql.unsafe(`alter table items ${change}`);
    expect(await db.restore(runId)).toMatchObject({ conflictDetails: [] });
    expect(await db.count("p0")).toBe(10);
  });

  test("comes back row by row where a column has another name", async () => {
    const db = await setup(partitioned("update items set size = 3"));
    const { runId } = await db.run(undoable);
    await db.sql`alter table items rename size to weight`;
    expect(await db.restore(runId)).toMatchObject({ conflicts: 0 });
    expect(await db.count("p0 where weight = 3")).toBe(10);
  });
});

test.each([
  ["a sequence", "create sequence ids owned by p0.id; alter table items alter id set default nextval('ids')"],
  ["a row type", "create table ids (saved p0)"],
])("a partition with %s that is in use is emptied and stays", async (_, schema) => {
  const db = await setup(partitioned(schema));
  expect(await db.run(undoable)).toMatchObject({ status: "done", rows: 10 });
  await db.sql.unsafe(
    "update retention.set_aside set expires_at = now(); delete from retention.undo_changes",
  );
  expect(await db.run(undoable)).toMatchObject({ status: "done" });
  expect([await db.count("p0"), await db.count("pg_class where oid = to_regclass('public.ids')")]).toEqual([
    0, 1,
  ]);
});

test("a partition that another run takes first fails nothing", async () => {
  const db = await setup(partitioned());
  const hook = before(/^select from "public"."p0"/, () => db.run(undoable));
  expect(await db.runWith(undoable, hook)).toMatchObject({ status: "done", rows: 0 });
});

test("a row that arrives just before the lock is counted", async () => {
  const db = await setup(partitioned());
  const hook = before(/^lock table/, () => db.sql`insert into items values (12, '2001-02-03')`);
  expect(await db.runWith(undoable, hook)).toMatchObject({ rows: 11, partitionsDropped: 1 });
});

test("a partition that is emptied and filled again during its test is still set aside", async () => {
  const db = await setup(partitioned());
  const empty = before(/count\(\*\).* from "public"."p0"/s, () => db.sql`delete from p0`);
  const fill = before(/^lock table/, () => db.sql`insert into items values (12, '2001-02-03')`);
  await db.runWith(undoable, (statement) => empty(statement).then(() => fill(statement)));
  expect(await db.ids("retention.aside_1")).toEqual([12]);
});

describe("an empty partition stays", () => {
  const empty = partitioned("delete from p0; create table settings as select true as enabled, 30 as days");
  const after = { query: "select days from settings", unit: "days" };

  test.each(["enabled = false", "days = 20000"])(
    "when a lookup changes during the run: %s",
    async (change) => {
      const db = await setup(empty);
      const policy = dropping({ enabled: { query: "select enabled from settings" }, expire: { after } });
      await db.runWith(
        policy,
        before(/with recursive chain/, () => db.sql.unsafe(`update settings set ${change}`)),
      );
      expect(await db.count("p0")).toBe(0);
    },
  );

  test("while a tenant's period cannot be read", async () => {
    const db = await setup(empty);
    const query = "select -1 from owners where id = items.owner";
    await db.run(dropping({ groupBy: "owner", expire: { after: { ...after, query, default: "30 days" } } }));
    expect(await db.count("p0")).toBe(0);
  });
});

test("a small partition counts beside a large one of the same range", async () => {
  const db = await setup(`create table items (id int, at date) partition by range (at);
    create table p0 partition of items for values from ('2001-01-01') to ('2002-01-01') partition by range (id);
    create table large partition of p0 for values from (0) to (10);
    create table small partition of p0 for values from (10) to (100);
    create table later partition of items for values from ('2100-01-01') to ('2101-01-01');
    insert into items select n, '2001-02-03' from generate_series(0, 59) n;
    analyze; update pg_class set relpages = 20000, reltuples = 2e7 where relname = 'large'`);
  expect(await db.plan(dropping())).toMatchObject({ rows: 1050 });
  expect(await db.run(dropping({ guard: { maxRows: 1020 } }))).toMatchObject({ status: "held", rows: 0 });
});

test("a partition is dropped only within the cap, and a held group keeps its rows", async () => {
  const db = await setup(partitioned("delete from p0 where id = 2"));
  const guarded = dropping({ groupBy: "owner", guard: { maxRows: 4, per: "group" } });
  expect(await db.run(guarded)).toMatchObject({ status: "held", rows: 4 });
  expect(await db.run(dropping({ pace: { rowsPerRun: 3 } }))).toMatchObject({ status: "behind", rows: 3 });
  expect(await db.count("p0")).toBe(2);
});

test("an empty partition stays while a restore would move rows back into it", async () => {
  const db = await setup(partitioned("alter table items drop constraint items_pkey"));
  const { runId } = await db.run({ ...undoable, actions: [{ set: { at: "2020-01-01" } }] });
  await db.run(dropping({ where: "false" }));
  expect(await db.restore(runId)).toMatchObject({ conflicts: 0 });
});

test("a partition's rows are not handed to a newer row that has their parent's key", async () => {
  const db = await setup(
    partitioned("alter table owners add at date; update owners set at = '2001-02-03' where id = 1"),
  );
  const policies = { items: undoable, owners: { ...oldItems, table: "owners", undo: "1 day" } };
  const { runId } = await run({ config: { policies }, database: db.sql, workers: 1 });
  await db.sql`insert into owners values (1, now())`;
  await db.restore(runId);
  expect(await db.count("items where owner = 1")).toBe(0);

  await db.sql`delete from owners where id = 1`;
  await db.restore(runId);
  expect(await db.count("items")).toBe(11);
});

test("a partition comes back without a generated column that has been dropped, and with its key to a partitioned table", async () => {
  const db = await setup(
    partitioned(`create table sizes (id int primary key) partition by range (id);
      create table low partition of sizes for values from (0) to (9); insert into sizes values (1);
      alter table items add foreign key (size) references sizes, add twice int generated always as (size * 2) stored`),
  );
  const { runId } = await db.run(undoable);
  expect(await db.count("retention.aside_1")).toBe(10);
  await db.sql`alter table items drop twice`;
  expect(await db.restore(runId)).toMatchObject({ conflictDetails: [] });
  await expect(db.sql`update p0 set size = 2`).rejects.toThrow("foreign key");
});
