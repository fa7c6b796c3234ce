import { status } from "../../lib/index.ts";
import { fileOf, oldItems, range, setup } from "../engine/setup.ts";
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
