import { check, plan, run } from "../../lib/index.ts";
import { createProject } from "../cli/project.ts";
import { items, oldItems, setup } from "../support/engine.ts";
import { checked, OLD, saying } from "../support/guarantees.ts";

const zoneless = (zone) => `${items(1)} alter table items alter at type timestamp;
  do $$ begin execute format('alter database %I set timezone = %L', current_database(), '${zone}'); end $$;`;
const beside = (changes) => ({ p: { ...oldItems, ...changes } });

test.each([
  ["a large object", items(1, 0, "scan oid"), beside(), /"scan".*large object/],
  [
    "a large object below a cascade",
    `${items(1)} create table pages (item int references items on delete cascade, scan oid)`,
    beside(),
    /"pages".*large object/,
  ],
  [
    "a protection with no foreign key",
    `${items(1)} create table stars (item int)`,
    beside({ keep: [{ related: "stars", join: { item: "id" } }] }),
    /foreign key/,
  ],

  [
    "a trigger on delete",
    `${items(1)} create function noted() returns trigger language plpgsql as 'begin return old; end';
     create trigger noted after delete on items for each row execute function noted()`,
    beside(),
    /trigger.*noted/,
  ],
  [
    "a copy that leaves out a column",
    `${items(1)} create table archive (like items)`,
    beside({ actions: [{ copy: { into: "archive", columns: { id: "id" } } }, "delete"] }),
    /leaves out "at"/,
  ],
])("check, plan and run all warn of %s", async (_, schema, policies, pattern) => {
  const db = await setup(schema);
  const options = { config: { policies }, policies: ["p"], database: db.url };
  expect((await check(options)).problems.map(({ message }) => message)).toContainEqual(saying(pattern));
  expect((await plan(options)).policies[0].warnings).toEqual([saying(pattern)]);
  expect((await run(options)).policies).toMatchObject([{ status: "done", warnings: [saying(pattern)] }]);
});

test.each(["Asia/Tokyo", "Europe/London"])(
  "a zoneless column is refused in a database that is on %s",
  async (zone) => {
    const db = await setup(zoneless(zone));
    expect(await db.run(oldItems)).toMatchObject({
      status: "refused",
      errors: [saying(new RegExp(`timezone: ${zone}`))],
    });
  },
);

test.each([
  ["the zone is stated", "Asia/Tokyo", { column: "at", timezone: "UTC" }],
  ["the database is on UTC", "Etc/UTC", "at"],
])("a zoneless column is not warned of where %s", async (_, zone, age) => {
  const db = await setup(zoneless(zone));
  expect(await db.run({ ...oldItems, age })).toMatchObject({ rows: 1, warnings: [] });
});

test("a missing index loses nothing, so only check speaks of it", async () => {
  const db = await setup(items(1));
  expect(await checked(db, oldItems, "warning")).toEqual([saying(/CREATE INDEX/)]);
  expect(await db.run(oldItems)).toMatchObject({ rows: 1, warnings: [] });
});

test("a stamped row that has been used again is warned of, since its { sql } is not set twice", async () => {
  const { cli, sql } = await createProject(
    items(2, 0, "phone text default '555', login text, blanked_at timestamptz"),
    ` ${JSON.stringify(beside({ actions: [{ set: { phone: null, login: { sql: "'user' || id" }, blanked_at: "now()" } }] }))}`,
  );
  expect((await cli("run", "--json")).json.policies).toMatchObject([{ rows: 2, warnings: [] }]);
  await sql.unsafe(`update items set phone = '556', login = 'ann', at = ${OLD} where id = 1`);
  for (const command of ["plan", "run"]) {
    const { stdout, stderr } = await cli(command);
    expect(stdout + stderr).toMatch(/warning.*1 row has been written to since\s+"blanked_at"/s);
  }
});
