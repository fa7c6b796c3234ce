import { readFileSync } from "node:fs";
import { createProject, sessions, sessionsPolicy } from "./project.ts";

const samplesOf = (text) =>
  Object.fromEntries(
    text
      .split("\n")
      .filter((line) => line && !line.startsWith("#"))
      .map((line) =>
        line.match(/^pg_retention_(\w+\{policy="sessions"(?:,\w+="[\w-]+")?\}) ([\d.]+)$/).slice(1),
      )
      .map(([series, value]) => [series.replace(/policy="sessions",?/, "").replace("{}", ""), Number(value)]),
  );

test("status --prometheus follows a policy from never run, through behind, to healthy", async () => {
  const { cli } = await createProject(sessions(3, 1), sessionsPolicy("pace: { rowsPerRun: 2 }"));
  const scrape = async () => samplesOf((await cli("status", "--prometheus")).stdout);

  const unrun = await scrape();
  await cli("run");
  const behind = await scrape();
  await cli("run");

  expect(unrun).toMatchObject({ healthy: 0, enabled: 1, 'concern{concern="never-run"}': 1 });
  expect(unrun).not.toHaveProperty("last_run_rows");
  expect(behind).toMatchObject({ last_run_rows: 2, backlog_rows: 1, 'last_run_status{status="behind"}': 1 });
  expect(behind.last_run_timestamp_seconds).toBeCloseTo(Date.now() / 1000, -3);
  expect(await scrape()).toMatchObject({ healthy: 1, backlog_rows: 0, 'concern{concern="behind"}': 0 });
  expect((await cli("status", "--prometheus", "--json")).code).toBe(2);

  const alerted = readFileSync("docs/production.md", "utf8").match(/(?<=expr: .*pg_retention_)\w+/g);
  const { stdout } = await cli("status", "--prometheus");
  expect(stdout.match(/(?<=^# TYPE pg_retention_)\w+/gm)).toEqual(expect.arrayContaining(alerted));
});
