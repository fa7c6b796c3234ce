import { articlesPolicy, createProject, READER } from "./project.ts";

const NOTHING = { rows: 0, cleanups: 0, failures: 0, averageDurationMs: 0, errorRate: 0 };

test("stats needs neither a policy file nor the retention schema", async () => {
  const { cli } = await createProject("");
  expect(await cli("stats")).toMatchObject({ code: 0, stdout: "No cleanups in the last 7 days.\n" });
  expect((await cli("stats", "--json")).json).toMatchObject({ total: NOTHING, policies: [], tenants: [] });
});

test("a real run is totalled by policy and by tenant", async () => {
  const { cli } = await createProject(READER, articlesPolicy());
  await cli("run");
  const { stdout } = await cli("stats", "--since", "1h");
  expect(stdout).toMatch(/^Last 60 minutes: 18 rows in 2 cleanups/);
  expect(stdout).toMatch(/articles +18 +2 [\s\S]*ann +9 +1 .*\n +bob +9 +1 /);
});

describe("a cleanup is one group of one policy in one run", () => {
  let stats;
  beforeAll(async () => {
    const { cli, sql } = await createProject("");
    await cli("migrate");
    await sql.unsafe(`
      insert into retention.runs (trigger) values ('schedule');
      insert into retention.jobs (run_id, policy, slice, label, status)
        select id, 'a', '{}', '', status from retention.runs, unnest(array['done', 'failed']) status;
      insert into retention.cleanup_log (run_id, trigger, policy, job_id, tenant, group_key, rows, duration_ms, error, logged_at)
        select id, trigger, policy, job, owner, feed, rows, ms, error, now() - days * interval '1 day'
        from retention.runs, (values
          ('a', 1, 'ann', '1', 100, 10, null, 0),
          ('a', 1, 'ann', '1', 0, 5, 'deadlock, then retried', 0),
          ('a', 1, 'ann', '1', 50, 15, null, 0),
          ('a', 2, 'bob', '2', 7, 20, null, 0),
          ('a', 2, null, '2', 0, 20, 'denied', 0),
          ('b', null, null, null, 0, 2, 'lookup failed', 0),
          ('c', null, null, null, 0, 8, null, 0),
          ('d', null, null, null, 999, 1, null, 8)
        ) entries (policy, job, owner, feed, rows, ms, error, days)`);
    stats = async (...flags) => (await cli("stats", "--json", ...flags)).json;
  });

  test("its batches add up, and an error that a retry made good does not count", async () => {
    const { total, policies, tenants } = await stats();
    expect(total).toEqual({ rows: 157, cleanups: 4, failures: 2, averageDurationMs: 20, errorRate: 0.5 });
    expect(policies.map(({ name, errorRate }) => [name, errorRate])).toEqual([
      ["a", 0.5],
      ["b", 1],
      ["c", 0],
    ]);
    expect(tenants).toEqual([
      { name: "bob", rows: 7, cleanups: 1, failures: 1, averageDurationMs: 40, errorRate: 1 },
      { name: "ann", rows: 150, cleanups: 1, failures: 0, averageDurationMs: 30, errorRate: 0 },
    ]);
  });

  test("the period, the policy and the tenant narrow it", async () => {
    expect((await stats("--since", "9 days")).total.rows).toBe(1156);
    expect((await stats("--policy", "b", "--policy", "c")).total).toMatchObject({ cleanups: 2, failures: 1 });
    expect((await stats("--tenant", "bob")).total).toMatchObject({ rows: 7, failures: 1 });
    expect((await stats("--tenant", "' or true --")).total).toEqual(NOTHING);
  });
});

test("a filter that finds nothing is named, so that a typing mistake does not read as no work", async () => {
  const { cli } = await createProject("");
  expect((await cli("stats", "--policy", "articels")).stdout).toContain("match --policy articels");
});
