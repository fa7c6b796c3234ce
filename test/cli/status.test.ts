import { writeFileSync } from "node:fs";
import { articlesPolicy, createProject, printed, READER, sessions, sessionsPolicy } from "./project.ts";

const concerns = async (cli) => (await cli("status", "--json")).json.policies[0].concerns;

const travelBack = (sql, interval) =>
  sql.unsafe(`
    update retention.runs set started_at = started_at - interval '${interval}';
    update retention.run_policies set started_at = started_at - interval '${interval}';
    update retention.cleanup_log set logged_at = logged_at - interval '${interval}'`);

test("before any run, status says so and creates nothing", async () => {
  const { cli, count } = await createProject(sessions(5, 5), sessionsPolicy());
  expect(await cli("status")).toMatchObject({
    code: 0,
    stdout: expect.stringContaining("sessions: never run"),
  });
  expect((await cli("status", "--exit-code")).code).toBe(1);
  expect(await count("pg_namespace where nspname = 'retention'")).toBe(0);
});

test("a disabled policy is no concern", async () => {
  const { cli } = await createProject(sessions(5, 5), sessionsPolicy("enabled: false"));
  expect(await cli("status", "--exit-code")).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/^No policy is enabled/),
  });
});

test("a clean run is healthy until the next is overdue", async () => {
  const { cli, sql } = await createProject(sessions(5, 5), sessionsPolicy());
  const { runId } = (await cli("run", "--json")).json;
  const { code, stdout } = await cli("status", "--exit-code");
  expect(code).toBe(0);
  expect(stdout).toMatch(/^Retention is healthy/);
  expect(stdout).toMatch(new RegExp(`${runId} .* ago +done +5 +cli`));

  await travelBack(sql, "26 hours");
  expect((await cli("status")).stdout).toMatch(/overdue +a run was due at \S+ 03:00 UTC/);
});

test("the next run is due by the file's schedule and time zone", async () => {
  const project = await createProject(sessions(5, 5));
  project.write(`${sessionsPolicy()}\nschedule: { cron: "30 3 * * sat-sun", timezone: America/New_York }`);
  await project.cli("run");
  await project.sql`update retention.runs set started_at = '2024-07-01T00:00Z'`;
  expect((await project.cli("status", "--json")).json.policies[0].dueAt).toBe("2024-07-06T07:30:00.000Z");
});

test("a clean scoped run does not hide a held full run", async () => {
  const { cli } = await createProject(READER, articlesPolicy("guard: { maxRows: 12 }"));
  await cli("run");
  expect((await cli("run", "--group", "1")).code).toBe(0);
  const { code, stdout } = await cli("status", "--exit-code");
  expect(code).toBe(3);

  await cli(...printed(stdout, "approve"));
  expect(await concerns(cli)).toEqual([]);
});

test("a held scoped run shows until its scope runs clean", async () => {
  const { cli, sql } = await createProject(READER, articlesPolicy("guard: { maxRows: 5 }"));
  await cli("run", "--approve");
  await sql`update articles set created_at = '2001-01-01' where feed_id = 1`;
  await cli("run", "--group", "1");
  await cli("run", "--group", "2");
  expect((await cli("status")).stdout).toMatch(/articles: held[\s\S]*scoped .*\(group 1\): held/);

  await cli("run", "--group", "1", "--approve");
  expect(await concerns(cli)).toEqual([]);
});

test("a failing policy shows its error, which stays on record once it is mended", async () => {
  const { cli, sql } = await createProject(
    `${sessions(5, 5)} create table settings (days text); insert into settings values ('0')`,
    `
  sessions:
    table: sessions
    age: expires_at
    expire: { after: { query: select days from settings, unit: days } }
    actions: [delete]`,
  );
  await cli("run");
  expect((await cli("status")).stdout).toMatch(/sessions: failing[\s\S]*error +.*"0"/);

  await sql`update settings set days = '1'`;
  await cli("run");
  expect((await cli("status")).stdout).toMatch(/sessions: healthy[\s\S]*last error .* ago: .*"0"/);
});

test("behind and paused are both shown, with the reason", async () => {
  const { cli } = await createProject(sessions(30, 5), sessionsPolicy("pace: { rowsPerRun: 10 }"));
  await cli("run");
  await cli("pause", "--reason", "audit\x1b[2J");
  const { stdout } = await cli("status");
  expect(stdout).toContain("sessions: behind, paused");
  expect(stdout).toMatch(/20 rows are left for the next run; the oldest is \d+ days overdue/);
  expect(stdout).toContain("ago: audit\\u001b[2J");
});

test("a second pause replaces the reason only if it gives one", async () => {
  const { cli } = await createProject(sessions(5, 5), sessionsPolicy());
  await cli("pause", "--reason", "audit");
  await cli("pause", "--reason", "lawsuit");
  await cli("pause");
  expect((await cli("status")).stdout).toContain("ago: lawsuit");
});

test("a policy that is enabled or resumed is behind until it has run", async () => {
  const { cli, write } = await createProject(sessions(5, 5), sessionsPolicy("enabled: false"));
  await cli("run");
  write(sessionsPolicy());
  expect(await concerns(cli)).toEqual(["behind"]);
  for (const command of ["pause", "run", "resume"]) await cli(command);
  expect(await concerns(cli)).toEqual(["behind"]);
});

test("an unfinished run is stuck after an hour without a batch", async () => {
  const { cli, sql } = await createProject(sessions(5, 5), sessionsPolicy());
  await cli("run");
  await sql`update retention.run_policies set status = 'running', finished_at = null`;
  await sql`update retention.jobs set status = 'queued'`;
  expect(await concerns(cli)).toEqual([]);
  await travelBack(sql, "61 minutes");
  expect(await concerns(cli)).toContain("stuck");
});

test("pause needs no variable, and rows that no run will archive are a failure, not a hold", async () => {
  const policy = (actions) =>
    ` { sessions: { table: sessions, expire: { at: expires_at }, actions: ${actions} } }`;
  const { cli, config } = await createProject(
    sessions(2, 0),
    policy("[{ archive: { to: /dev/null/x } }, delete]"),
  );
  expect((await cli("run")).code).toBe(1);

  writeFileSync(config, `policies:${policy("[delete]")}`);
  await cli("run");
  expect((await cli("status", "--exit-code")).code).toBe(1);
  expect((await cli("status", "--prometheus")).stdout).toContain('archive_stranded{policy="sessions"} 1');

  writeFileSync(config, `policies:${policy(`[{ archive: { to: "s3://\${UNSET}/x" } }, delete]`)}`);
  expect((await cli("pause", "--json")).json).toEqual({ paused: ["*"] });
});
