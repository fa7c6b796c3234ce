import { approve, history, migrate, pause, restore, resume, stats } from "../../lib/index.ts";
import { historyMarkdown } from "../../lib/output/markdown/history.ts";
import { fileOf, setup } from "../support/engine.ts";
import { oldTenants, tenants, WITH_ALL } from "../support/guarantees.ts";

const policy = { ...oldTenants(WITH_ALL), guard: { maxRows: 1 }, undo: "1 day" };
const totalsOf = ({ totals }) =>
  totals.map(({ policy, table, deleted, changed }) => `${policy} ${table} ${deleted} ${changed}`);

test("it has every table's rows and every operator's act, and outlasts the log", async () => {
  const db = await setup(tenants({ old: 2 }));
  const options = { config: fileOf(policy), database: db.url };
  const { runId } = await db.run(policy);
  await approve({ ...options, runId });
  await restore({ ...options, runId, keys: [1] });
  await resume(options);
  await pause({ ...options, reason: "Audit | 7" });
  await resume(options);
  await db.run({ ...oldTenants({ set: { cleaned: "now()" } }) });

  await db.sql.unsafe(
    "update retention.daily_totals set day = day - 400; update retention.events set at = at - interval '400 days'; delete from retention.runs",
  );
  await db.run({ ...oldTenants({ set: { cleaned: "now()" } }) });
  const report = await history({ ...options, by: "month" });
  expect(totalsOf(report)).toEqual(["p public.albums 4 0", "p public.photos 8 0", "p public.tenants 2 1"]);
  expect(report.totals[0].period).toMatch(/^\d{4}-\d\d$/);
  expect(report.events.map(({ kind }) => kind)).toEqual([
    "rule",
    "approval",
    "restore",
    "resume",
    "pause",
    "resume",
    "rule",
  ]);
  expect(await db.count("retention.daily_totals")).toBe(3);
  expect(await history({ ...options, since: "1 year" })).toEqual({ totals: [], events: [] });

  const markdown = historyMarkdown(report);
  expect(markdown).toContain("bar [15]");
  expect(markdown).toContain("Audit \\| 7");
});

test.each([
  [["2030-02-28", "2030-03-02"], '["2030-02-28", "2030-03-01", "2030-03-02"]'],
  [["2030-12-31", "2031-02-01"], '["2030-12", "2031-01", "2031-02"]'],
  [["2030-01", "2032-12"], '["2030", "2031", "2032"]'],
])("the chart of %j shows the time between, in which nothing was done", (periods, axis) => {
  const totals = periods.map((period) => ({ period, policy: "p", table: "t", deleted: 2_500, changed: 0 }));
  expect(historyMarkdown({ totals, events: [] })).toContain(
    `x-axis ${axis}\n  y-axis "Thousands of rows" 0 --> 2.5\n  bar [2.5, 0, 2.5]`,
  );
});

test("it begins with what the log of an earlier release holds", async () => {
  const db = await setup(tenants());
  await db.run(oldTenants(WITH_ALL));
  await db.sql.unsafe(`drop table retention.daily_totals, retention.events, retention.marks, retention.databases;
    alter table retention.pauses drop table_name; delete from retention.migrations where name like '0008%'`);
  await migrate({ database: db.url });
  expect(totalsOf(await history({ config: fileOf(policy), database: db.url })).toSorted()).toEqual([
    "p public.albums 2 0",
    "p public.photos 4 0",
    "p public.tenants 1 0",
  ]);
});

test("stats says when its period reaches past the log", async () => {
  const { url: database } = await setup(tenants());
  expect([
    (await stats({ database, since: "365 days" })).coversDays,
    (await stats({ database })).coversDays,
  ]).toEqual([90, undefined]);
});
