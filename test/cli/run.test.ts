import {
  articlesPolicy,
  createProject,
  invoke,
  printed,
  READER,
  sessions,
  sessionsPolicy,
} from "./project.ts";

const BREAKS_ROW_3 = `
  create function refuse() returns trigger language plpgsql as $$ begin raise 'secret value'; end $$;
  create trigger refuse before delete on sessions for each row when (old.id = 3) execute function refuse();`;

test("away from a terminal, a run logs each batch with its number and size, and a total", async () => {
  const { cli, count } = await createProject(sessions(25, 5), sessionsPolicy("pace: { batchSize: 10 }"));
  const { code, stdout, stderr } = await cli("run", "--workers", "1");
  expect({ code, stderr }).toEqual({ code: 0, stderr: "" });
  expect(stdout.match(/batch=\d+ rows=\d+/g)).toEqual([
    "batch=1 rows=10",
    "batch=2 rows=10",
    "batch=3 rows=5",
  ]);
  expect(stdout).toContain("policy=sessions total=25 status=done");
  expect(stdout).toContain("sessions: done, 25 rows in");
  expect(stdout).not.toContain("\x1b");
  expect(await count("sessions")).toBe(5);
  expect((await cli("run")).stdout).toContain("sessions: done, nothing to do");
});

test("on a terminal, progress is one line that is redrawn and then erased", async () => {
  const { cliWith } = await createProject(sessions(25, 5), sessionsPolicy("pace: { batchSize: 10 }"));
  const { stdout } = await cliWith({ tty: true, env: { NO_COLOR: "1" } })("run");
  const drawn = stdout.split("\r\x1b[K");
  expect(drawn.slice(0, -1).join("")).toMatch(/^[^\n]*sessions: [^\n]*rows\/s[^\n]*$/);
  expect(drawn.at(-1)).toMatch(/^sessions: done, 25 rows/);
});

test("a held run exits 3, and the command that it prints releases it", async () => {
  const { cli, count } = await createProject(sessions(88, 12), sessionsPolicy("guard: { maxShare: 50% }"));
  const held = await cli("run");
  expect(held.code).toBe(3);
  expect(held.stdout).toContain("88 of 100 rows match (88%), and the guard allows 50");
  expect(await count("sessions")).toBe(100);

  const released = await cli(...printed(held.stdout, "approve"));
  expect(released).toMatchObject({ code: 0, stdout: expect.stringContaining("sessions: done, 88 rows") });
  expect(await count("sessions")).toBe(12);
});

test("--approve lifts the guard", async () => {
  const { cli, count } = await createProject(sessions(88, 12), sessionsPolicy("guard: { maxShare: 50% }"));
  expect((await cli("run", "--approve")).code).toBe(0);
  expect(await count("sessions")).toBe(12);
});

test("refused outranks failed, which outranks held", async () => {
  const { cli } = await createProject(
    sessions(5, 5) + BREAKS_ROW_3 + READER,
    `${sessionsPolicy()}${articlesPolicy("guard: { maxRows: 1 }")}
  misfit: { table: nowhere, where: "true", actions: [delete] }`,
  );
  const failed = await cli("run", "--policy", "sessions", "--policy", "articles");
  expect(failed.code).toBe(1);
  expect(failed.stderr).toMatch(/sessions: failed, 4 rows in .*, 1 row failed/);
  expect(failed.stdout + failed.stderr).not.toContain("secret value");
  expect((await cli("run")).code).toBe(2);
  expect((await cli("run", "--policy", "articles")).code).toBe(3);
});

test("blocked rows are reported, and are no failure", async () => {
  const { cli, count } = await createProject(READER, articlesPolicy());
  const { code, stdout } = await cli("run", "--group", "2");
  expect(code).toBe(0);
  expect(stdout).toContain("1 row still referenced from citations");
  expect([await count("articles where feed_id = 1"), await count("articles where feed_id = 2")]).toEqual([
    20, 11,
  ]);
});

test("a capped run says how far behind it is", async () => {
  const { cli } = await createProject(sessions(30, 5), sessionsPolicy("pace: { rowsPerRun: 10 }"));
  const { code, stdout } = await cli("run");
  expect(code).toBe(0);
  expect(stdout).toMatch(/20 rows are left for the next run; the oldest is \d+ days overdue/);
});

test("a pause stops runs until the printed command lifts it", async () => {
  const { cli, count } = await createProject(sessions(5, 5), sessionsPolicy());
  const paused = await cli("pause", "--policy", "sessions");
  expect(await cli("run", "--json")).toMatchObject({ code: 0, json: { policies: [{ status: "paused" }] } });
  expect(await count("sessions")).toBe(10);

  expect((await cli(...printed(paused.stdout, "resume"))).stdout).toBe("Nothing is paused.\n");
  await cli("run");
  expect(await count("sessions")).toBe(5);
});

test("the command that a run prints restores it, and pauses the policy", async () => {
  const { cli, count } = await createProject(READER, articlesPolicy("undo: 7 days"));
  const restore = printed((await cli("run")).stdout, "restore");
  const { code, stdout } = await cli(...restore);
  expect(code).toBe(0);
  expect(stdout).toContain("18 rows put back into articles");
  expect(stdout).toContain("18 rows put back into views");
  expect(stdout).toContain("pg-retention resume --policy articles");

  expect((await cli(...restore)).code).toBe(0);
  await cli("run");
  expect([await count("articles"), await count("views")]).toEqual([40, 40]);
});

test("restore needs no policy file, and names the rows that it leaves as they are", async () => {
  const { cli, sql, count, write } = await createProject(sessions(5, 5), sessionsPolicy("undo: 1 day"));
  const { runId } = (await cli("run", "--json")).json;
  write(" [broken");
  await sql`insert into sessions values (3, '2100-01-01')`;
  expect((await cli("restore", runId)).stdout).toMatch(
    /except for 1 row in conflict[\s\S]*4 rows put back[\s\S]*conflicts +\S/,
  );
  expect(await count("sessions where expires_at = '2100-01-01'")).toBe(1);
});

test("migrate needs no policy file, and its printed SQL does the same", async () => {
  const [first, second] = [await createProject(""), await createProject("")];
  expect((await first.cli("migrate", "--json")).json.applied).not.toEqual([]);
  expect((await first.cli("migrate")).stdout).toBe("The retention schema is up to date.\n");

  await second.connect({ max: 1 }).unsafe((await invoke(["migrate", "--print"])).stdout);
  expect((await second.cli("migrate", "--json")).json.applied).toEqual([]);
});

test("a pause can be lifted after its policy has left the file", async () => {
  const { cli, write } = await createProject(sessions(5, 5), sessionsPolicy());
  const paused = await cli("pause", "--policy", "sessions");
  write(sessionsPolicy().replace("sessions:", "logins:"));
  expect(await cli("resume", "--policy", "login")).toMatchObject({ code: 2, stdout: "" });
  expect((await cli(...printed(paused.stdout, "resume"))).stdout).toBe("Nothing is paused.\n");
});

test("a restore that meets only conflicts does not say that there was nothing to restore", async () => {
  const { cli, sql } = await createProject(sessions(1, 5), sessionsPolicy("undo: 1 day"));
  const run = await cli("run");
  await sql`insert into sessions values (1, now())`;
  expect((await cli(...printed(run.stdout, "restore"))).stdout).toContain(
    "nothing restored, 1 row in conflict",
  );
});
