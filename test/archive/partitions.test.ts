import { migrate, status } from "../../lib/index.ts";
import { fileOf, oldItems, range, setup } from "../support/engine.ts";
import { archived, blocked, filesIn, newFolder } from "./duckdb.ts";

/** `p0` has expired, and has more pages than one move takes. `p1` straddles the cutoff, with 5 rows on either side. */
const SCHEMA = `
  create table items (id int, at timestamptz, filler char(1000) default 'x', primary key (id, at)) partition by range (at);
  create table p0 (filler char(1000) default 'x', at timestamptz not null, id int not null);
  alter table items attach partition p0 for values from ('2001-01-01') to ('2002-01-01');
  create table p1 partition of items for values from ('2002-01-01') to ('3000-01-01');
  insert into items select n, case when n <= 2000 then '2001-06-01' when n <= 2005 then '2002-06-01' else now() end
  from generate_series(1, 2010) n;`;

const dropping = (to, more = {}) => ({
  ...oldItems,
  guard: false,
  actions: [{ archive: { to } }, { delete: { partitions: "drop" } }],
  ...more,
});
const ASIDE = "pg_class where relname like 'aside\\_%'";

test("a partition is archived under its parent's name, and dropped only then", async () => {
  const [db, to] = [await setup(SCHEMA), newFolder()];
  const broken = dropping(blocked());

  expect(await db.run(broken)).toMatchObject({ status: "failed", partitionsDropped: 1 });
  expect((await status({ config: fileOf(broken), database: db.sql })).waitingForArchive).toMatchObject([
    { rows: 2005 },
  ]);
  expect(await db.run(dropping(to))).toMatchObject({ status: "done" });

  expect(await archived(to, "public.items")).toEqual(range(1, 2005));
  expect(filesIn(to).filter((name) => !name.startsWith("public.items/"))).toEqual([]);
  expect([await db.count(ASIDE), await db.count("items")]).toEqual([0, 5]);
});

test.each([
  ["has been archived", newFolder, 2005],
  ["could not be archived", blocked, 0],
])("restore brings back a partition that %s", async (_, place, inArchive) => {
  const [db, to] = [await setup(SCHEMA), place()];
  const before = await db.snapshot();
  const { runId } = await db.run(dropping(to, { undo: "1 day" }));

  expect(await db.restore(runId)).toMatchObject({ conflicts: 0 });

  expect(await db.snapshot()).toEqual(before);
  expect(await archived(to, "public.items")).toHaveLength(inArchive);
});

test("a partition goes row by row where the archive is off for some of it", async () => {
  const [db, to] = [
    await setup(`${SCHEMA} alter table items add odd boolean; update items set odd = id % 2 = 1`),
    newFolder(),
  ];
  const actions = [
    { archive: { to }, if: { query: "select items.odd" } },
    { delete: { partitions: "drop" } },
  ];

  await db.run(dropping(to, { groupBy: "odd", actions }));

  expect(await archived(to, "public.items")).toEqual(range(1, 2005).filter((id) => id % 2));
});

test("a partition that waited through a new column is archived once, and restored with that column", async () => {
  const [db, to] = [await setup(SCHEMA), newFolder()];
  const { runId } = await db.run(dropping(blocked(), { undo: "1 day" }));
  await db.sql`alter table items add extra int not null default 7`;

  expect(await db.run(dropping(to, { undo: "1 day" }))).toMatchObject({ status: "done" });
  expect(await db.restore(runId)).toMatchObject({ conflicts: 0 });

  expect(await archived(to, "public.items")).toEqual(range(1, 2005));
  expect(await db.count("items where extra = 7")).toBe(2010);
});

test("values that lie outside a partition's pages count towards the size of a move", async () => {
  const db = await setup(`create table items (id int, at timestamptz, body text) partition by range (at);
    create table p0 partition of items for values from ('2001-01-01') to ('2002-01-01');
    create table later partition of items for values from ('2100-01-01') to ('2101-01-01');
    alter table items alter body set storage external;
    insert into items select n, '2001-06-01', repeat('x', 40000) from generate_series(1, 600) n`);

  await db.run(dropping(blocked()));

  const sizes = await db.column(
    "select sum(cardinality(roots))::int from retention.undo_chunks group by change_id",
  );
  expect(Math.max(...sizes)).toBeLessThan(300);
});

describe("a partition that is part of the way into the archive", () => {
  const PAUSE = "insert into retention.pauses (policy) values ('p') on conflict do nothing";
  const MOVED = "retention.undo_changes where expires_at is null";

  /** `statement` commits with each move. */
  async function withMoves(statement) {
    const db = await setup(`${SCHEMA} create table load as select false as busy`);
    await migrate({ database: db.sql });
    await db.sql.unsafe(`create function moved() returns trigger language plpgsql as $$ begin ${statement}; return null; end $$;
      create trigger moved after update on retention.set_aside execute function moved()`);
    return db;
  }

  test("stops at a pause, and the next run goes on from there", async () => {
    const [db, to] = [await withMoves(PAUSE), newFolder()];

    expect(await db.run(dropping(to))).toMatchObject({ status: "paused" });
    const left = await db.count("retention.aside_1");
    expect(left).toBeGreaterThan(0);

    // Were it to start at the first page again, this run's one move would find nothing.
    await db.sql`delete from retention.pauses`;
    await db.run(dropping(to));
    expect(await db.count(ASIDE)).toBe(0);

    await db.sql.unsafe("drop function moved cascade; delete from retention.pauses");
    expect(await db.run(dropping(to))).toMatchObject({ status: "done" });
    expect(await archived(to, "public.items")).toEqual(range(1, 2005));
  });

  test("waits while waitWhile is true", async () => {
    const db = await withMoves("update load set busy = true");
    const policy = dropping(newFolder(), { pace: { waitWhile: "select busy from load" } });
    const stop = new AbortController();

    const result = await db.run(policy, {
      signal: stop.signal,
      onEvent: ({ type }) => type === "waiting" && stop.abort(),
    });

    expect(result).toMatchObject({ status: "behind" });
    expect(await db.count(MOVED)).toBe(1);
    expect(await db.count("retention.aside_1")).toBeGreaterThan(0);
  });

  test("is archived whole where a rewrite has given its rows other pages", async () => {
    const [db, to] = [await withMoves(PAUSE), newFolder()];
    await db.run(dropping(to));
    await db.sql.unsafe("drop function moved cascade; delete from retention.pauses");
    await db.sql`vacuum full retention.aside_1`;

    expect(await db.run(dropping(to))).toMatchObject({ status: "done" });

    expect(await archived(to, "public.items")).toEqual(range(1, 2005));
  });

  test("is restored whole", async () => {
    const db = await withMoves(PAUSE);
    const before = await db.snapshot();
    const { runId } = await db.run(dropping(newFolder(), { undo: "1 day" }));
    expect(await db.count("retention.aside_1")).toBeGreaterThan(0);

    expect(await db.restore(runId)).toMatchObject({ conflicts: 0 });

    expect(await db.snapshot()).toEqual(before);
  });
});
