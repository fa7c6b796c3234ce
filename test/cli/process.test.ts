import { spawn } from "node:child_process";
import { once } from "node:events";
import { dirname } from "node:path";
import { built } from "../support/built.ts";
import { until } from "../support/until.ts";
import { createProject, sessions, sessionsPolicy } from "./project.ts";

const bundle = await built("cli");

function start({ config, url }, ...argv) {
  const child = spawn(process.execPath, [bundle, ...argv], {
    cwd: dirname(config),
    env: { DATABASE_URL: url },
  });
  const seen = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"]) child[name].on("data", (chunk) => (seen[name] += chunk));
  return { child, seen, ended: once(child, "close").then(([code]) => ({ code, ...seen })) };
}

/** A run whose first batch waits, inside its transaction, until `open` is called. */
async function gatedRun() {
  const project = await createProject(
    `${sessions(30, 5)}
     create function gate() returns trigger language plpgsql set lock_timeout = 0
       as $$ begin perform pg_advisory_xact_lock(1); return old; end $$;
     create trigger gate before delete on sessions for each row execute function gate()`,
    sessionsPolicy("pace: { batchSize: 10 }"),
  );
  const gate = project.connect({ max: 1 });
  await gate`select pg_advisory_lock(1)`;
  const run = start(project, "run", "--workers", "1", "--json");
  await until(() =>
    project.count("pg_stat_activity where datname = current_database() and wait_event = 'advisory'"),
  );
  return { ...project, ...run, open: () => gate`select pg_advisory_unlock(1)` };
}

test("the process ends with the command's exit code, and finds retention.yaml by itself", async () => {
  const project = await createProject(sessions(88, 12), sessionsPolicy("guard: { maxShare: 50% }"));
  expect(await start(project, "run").ended).toMatchObject({
    code: 3,
    stdout: expect.stringMatching(/pg-retention approve \S+ --policy sessions\n/),
  });
  expect(await start(project, "--version").ended).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/^\d+\./),
  });
});

test.each(["SIGINT", "SIGTERM"])(
  "%s finishes the batch, tells what was done and leaves the rest",
  async (signal) => {
    const { child, seen, ended, open, count, cli } = await gatedRun();
    child.kill(signal);
    await until(() => seen.stderr.includes("Stopping after the current batch"));
    await open();

    const { code, stdout, stderr } = await ended;
    expect(code).toBe(0);
    expect(JSON.parse(stdout).policies).toMatchObject([{ status: "behind", rows: 10 }]);
    expect(stderr).toContain("left for the next run");
    expect(await count("sessions")).toBe(25);
    expect((await cli("run", "--json")).json.policies).toMatchObject([{ status: "done", rows: 20 }]);
  },
);

test("a second Ctrl-C exits at once, and the batch rolls back", async () => {
  const { child, ended, open, count } = await gatedRun();
  const pressing = setInterval(() => child.kill("SIGINT"), 50);
  const { code, stderr } = await ended.finally(() => clearInterval(pressing));
  await open();
  expect(code).toBe(130);
  expect(stderr).toMatch(/\nStopped at once\.\n$/);
  expect(await count("sessions")).toBe(35);
});

test("a reader that goes away neither stops the run nor makes a noise", async () => {
  const project = await createProject(sessions(30, 5), sessionsPolicy("pace: { batchSize: 10 }"));
  const { child, ended } = start(project, "run");
  child.stdout.destroy();
  expect(await ended).toMatchObject({ code: 0, stderr: "" });
  expect(await project.count("sessions")).toBe(5);
});
