import { createProject } from "../cli/project.ts";
import { items, setup } from "../support/engine.ts";
import { checked, saying } from "../support/guarantees.ts";
import { plain } from "../support/production.ts";
import { until } from "../support/until.ts";

const policy = { ...plain, vacuum: true };
const SCHEMA = `${items(2000, 10)} alter table items set (autovacuum_enabled = false);
  create table notes (item int references items on delete cascade) partition by list (item);
  create table all_notes partition of notes default with (autovacuum_enabled = false);
  create table pins (item int references items) with (autovacuum_enabled = false);
  insert into notes select id from items;`;

/** Vacuum alone marks pages as visible to all, and analyse alone writes statistics. */
const maintained = (db) =>
  db.column(`select relname::text from pg_class where relnamespace = 'public'::regnamespace
    and relallvisible > 0 and oid in (select starelid from pg_statistic) order by 1`);

test("vacuum does what the run changed, cascades included, and truncates nothing", async () => {
  const db = await setup(`${SCHEMA} insert into pins values (2001); update items set at = now() where id = 1;
    cluster items using items_pkey; delete from pins; update items set at = '2001-01-01' where id > 2000`);
  const size = () => db.column("select pg_relation_size('items')");
  const before = await size();

  expect((await db.plan(policy)).detail.vacuum).toEqual(["items", "notes"]);
  expect(await db.run(policy)).toMatchObject({ status: "done", vacuumed: ["items", "notes"], warnings: [] });
  expect(await maintained(db)).toEqual(["all_notes", "items"]);
  expect(await size()).toEqual(before);
  expect(await db.run(policy)).toMatchObject({ rows: 0, vacuumed: undefined });
});

test("a table that is being maintained is passed over, with a warning", async () => {
  const db = await setup(SCHEMA);

  const result = await db.connect().begin(async (other) => {
    await other`lock table items in share update exclusive mode`;
    return db.run(policy);
  });

  expect(result).toMatchObject({
    status: "done",
    vacuumed: ["notes"],
    warnings: [saying(/"items".* already/)],
  });
});

test("a role that may not vacuum is told so by check, and its run still succeeds", async () => {
  const db = await setup(items(3));
  const url = await db.role("grant select, update, delete on items to :role");

  expect(await checked({ url }, policy, "warning")).toContainEqual(saying('may not vacuum "items"'));
  expect(await db.run(policy, { database: url })).toMatchObject({
    status: "done",
    vacuumed: [],
    warnings: [saying("may not vacuum")],
  });
});

test.each(["analyze items", ""])("a large delete says what became of the space (%s)", async (analyse) => {
  const { cli, write, sql } = await createProject(
    `${items(20_000, 20_000, "body text default repeat('x', 200)")} ${analyse}`,
  );
  write(` ${JSON.stringify({ p: plain })}`);
  const [{ half }] = await sql`select pg_total_relation_size('items')::float8 / 2 / 1024 as half`;
  await until(
    async () => (await sql`select pg_stat_get_live_tuples('items'::regclass) > 0 as known`)[0].known,
  );

  const { stdout } = await cli("run");

  const [, kilobytes] = stdout.match(/about ([\d,]+) kB is reusable once autovacuum.*disk has not shrunk/);
  expect(Number(kilobytes.replace(",", "")) / half).toBeCloseTo(1, 1);
  expect((await cli("run")).stdout).not.toMatch("reusable");
});
