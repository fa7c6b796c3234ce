import { parsePolicyText } from "../../lib/actions/index.ts";
import { migrate, run, status } from "../../lib/index.ts";
import { items, oldItems, setup } from "../support/engine.ts";
import { CLOSED, FAR_OFF } from "../support/production.ts";

const TWO = `${items(2)} ${items(2).replaceAll("items", "others")}`;
const POLICIES = {
  often: { ...oldItems, schedule: "* * * * *" },
  seldom: { ...oldItems, table: "others", schedule: FAR_OFF },
};

async function scene(policies = POLICIES) {
  const db = await setup(TWO);
  const options = { config: { policies }, database: db.url };
  return {
    ...db,
    options,
    due: async () => (await run({ ...options, due: true })).policies.map(({ name }) => name),
    pass: (interval) =>
      db.sql.unsafe(`update retention.runs set started_at = started_at - interval '${interval}';
        update retention.run_policies set started_at = started_at - interval '${interval}';
        update retention.cleanup_log set logged_at = logged_at - interval '${interval}'`),
  };
}

test("each policy runs at first, and then at its own rate, by which status judges it", async () => {
  const { due, pass, options } = await scene();
  expect(await due()).toEqual(["often", "seldom"]);
  await pass("2 hours");
  expect((await status(options)).policies.map(({ concerns }) => concerns)).toEqual([["overdue"], []]);
  expect(await due()).toEqual(["often"]);
});

test("with none due, no run is opened", async () => {
  const { options, count } = await scene({ seldom: POLICIES.seldom });
  await Promise.all([
    migrate({ database: options.database }).then(() =>
      Promise.all([run({ ...options, due: true }), run({ ...options, due: true })]),
    ),
  ]);
  expect(await run({ ...options, due: true })).toEqual({ ok: true, runId: null, policies: [] });
  expect(await count("retention.runs")).toBe(1);
});

test("a policy that was refused is due again", async () => {
  const { due, sql } = await scene({ seldom: POLICIES.seldom });
  await due();
  await sql`update retention.run_policies set status = 'refused'`;
  expect(await due()).toEqual(["seldom"]);
});

test("a policy that is still running is not started again, unless it has done nothing for an hour", async () => {
  const { due, pass, sql } = await scene({ often: POLICIES.often });
  await due();
  await sql`update retention.run_policies set finished_at = null, status = 'running'`;
  await pass("10 minutes");
  expect(await due()).toEqual([]);
  await pass("1 hour");
  expect(await due()).toEqual(["often"]);
});

test("a run outside a policy's own window does nothing, and does not count", async () => {
  const closed = await scene({ seldom: { ...POLICIES.seldom, schedule: { cron: FAR_OFF, ...CLOSED } } });
  expect((await run(closed.options)).policies).toMatchObject([{ status: "behind", rows: 0 }]);
  expect(await closed.due()).toEqual([]);
  expect((await run({ ...closed.options, due: true, ignoreWindow: true })).policies).toMatchObject([
    { status: "done", rows: 2 },
  ]);
});

test("a cron that never fires is refused with its line", () => {
  expect(() =>
    parsePolicyText(
      "policies:\n  p:\n    table: t\n    where: a\n    schedule: 0 0 30 2 *\n    actions: [delete]",
      "f",
    ),
  ).toThrow(/^f:5 p: .*never comes/);
});
