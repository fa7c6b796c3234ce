import { approve, check, migrate, plan, restore, resume, run, stats, status } from "../../lib/index.ts";
import { invoke } from "../cli/project.ts";
import { expectAsReleased, fixture, RUNS } from "./answers.ts";
import { releasedDatabase } from "./database.ts";

const outcomes = ({ policies }) => policies.map(({ name, status, rows }) => [name, status, rows]);

async function expectHistory({ url, options }) {
  expectAsReleased("status", await status(options));
  expectAsReleased("stats", await stats({ database: url }));
  expectAsReleased("plan", await plan(options));
}

test("status, stats, plan and check read the database without migrating it", async () => {
  const db = await releasedDatabase();
  await db.sql`alter database ${db.sql(new URL(db.url).pathname.slice(1))} set default_transaction_read_only = on`;

  await expectHistory(db);
  expect(await check(db.options)).toMatchObject({ ok: true });
  expect(await db.column("select name from retention.migrations")).toEqual(["0001-initial"]);
});

test("the history is whole after a migration", async () => {
  const db = await releasedDatabase();

  expect((await migrate({ database: db.url })).applied).not.toContain("0001-initial");
  await expectHistory(db);
});

test("the first migration is the released text", async () => {
  const { stdout } = await invoke(["migrate", "--print"]);

  expect(stdout).toContain(fixture("migration-0001.sql"));
});

test("a pause holds until it is resumed", async () => {
  const db = await releasedDatabase();
  const drafts = { ...db.options, policies: ["drafts"] };

  expect(outcomes(await run(drafts))).toEqual([["drafts", "paused", 0]]);
  expect(await resume(drafts)).toMatchObject({ paused: [] });
  expect(outcomes(await run(drafts))).toEqual([["drafts", "done", 1]]);
});

test("approving a held run releases its table and its group", async () => {
  const db = await releasedDatabase();

  const result = await approve({ ...db.options, runId: RUNS.held });

  expect(result).toMatchObject({ ok: true, runId: RUNS.held });
  expect(outcomes(result)).toEqual([
    ["invoices", "done", 3],
    ["orders", "done", 4],
  ]);
  expect([await db.ids("invoices"), await db.ids("orders")]).toEqual([[4], [5]]);
});

test("a restore undoes a delete with its cascade and SET NULL, a set and a copy", async () => {
  const db = await releasedDatabase();

  expectAsReleased("restore", await restore({ ...db.options, runId: RUNS.undoable }));

  await db.sql.begin(async (sql) => {
    await sql`set local timezone = 'UTC'`;
    for (const [table, before] of Object.entries(JSON.parse(fixture("rows-before-undo.json")))) {
      const rows = await sql`select t::text from ${sql(table)} t order by id`.values();
      expect({ [table]: rows.flat() }).toEqual({ [table]: before });
    }
  });
});
