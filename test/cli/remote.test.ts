import { afterEach, beforeEach, expect, test } from "@jest/globals";
import { loadPolicyFile } from "../../lib/actions/index.ts";
import { execute } from "../../lib/aws/commands.ts";
import { parseCommand } from "../../lib/aws/protocol.ts";
import { newMemory } from "../../lib/engine/engine.ts";
import { databaseOn } from "../../lib/postgres/client/database.ts";
import { consume } from "../../lib/run/worker/consume.ts";
import { startAws } from "../../local/aws.ts";
import { until } from "../support/until.ts";
import { createProject, invoke, sessions, sessionsPolicy } from "./project.ts";

let aws;
beforeEach(async () => {
  aws = await startAws();
  Object.assign(process.env, aws.env);
});
afterEach(() => aws.stop());

/** A producer behind the Lambda API, whose jobs wait until `work` is called. Failed ones go to the DLQ. */
async function deployment(schemaSql, policies) {
  const project = await createProject(schemaSql, policies);
  await project.cli("migrate");
  const [jobs, dead] = [await aws.sqs.createQueue("jobs"), await aws.sqs.createQueue("dead")];
  Object.assign(process.env, { QUEUE_URL: jobs.url, DEAD_LETTER_QUEUE_URL: dead.url });

  const engine = {
    database: databaseOn(project.sql),
    file: loadPolicyFile(project.config),
    observe() {},
    memory: newMemory(),
  };
  const waiting = [];
  const queue = { send: async (messages) => void waiting.push(...messages) };
  aws.lambda.functions.set("producer", async (event) => ({
    failed: false,
    payload: await execute(parseCommand(event), { engine, queue }).then(
      (result) => ({ ok: true, result }),
      ({ kind, message }) => ({ ok: false, error: { kind, message } }),
    ),
  }));
  async function work() {
    await until(() => waiting.length > 0);
    for (let message = waiting.shift(); message; message = waiting.shift()) {
      const { status } = await consume(engine, queue, message, {});
      if (status === "failed")
        await aws.sqs.call("SendMessage", "dead", { MessageBody: JSON.stringify(message) });
    }
  }
  const remote = (...argv) => invoke([...argv, "--function", "producer"]);
  return { ...project, remote, work, queue, deadUrl: dead.url };
}

test("an operator with neither the file nor the database plans, runs, approves and steers", async () => {
  const { remote, work, count } = await deployment(
    sessions(88, 12),
    sessionsPolicy("guard: { maxShare: 50% }"),
  );
  expect((await remote("plan")).stdout).toMatch(/88 rows to delete[\s\S]*Delete rows of sessions where/);
  expect((await remote("run", "--policy", "sesions")).code).toBe(2);
  expect((await remote("run", "--workers", "2")).code).toBe(2);

  const held = await remote("run", "--json");
  expect(held.code).toBe(3);
  expect(held.stderr).toContain(
    `pg-retention approve ${held.json.runId} --policy sessions --function producer`,
  );

  const [approved] = await Promise.all([remote("approve", held.json.runId), work()]);
  expect(approved).toMatchObject({ code: 0, stdout: expect.stringContaining("sessions: done, 88 rows") });
  expect(await count("sessions")).toBe(12);

  expect((await remote("pause", "--json")).json).toEqual({ paused: ["*"] });
  expect((await remote("status")).stdout).toContain("sessions: paused");
  expect((await remote("resume", "--json")).json).toEqual({ paused: [] });
  expect((await remote("stats", "--json")).json.total.rows).toBe(88);
});

test("coverage and every form of plan give through the function what they give locally", async () => {
  const { remote, cli } = await deployment(sessions(2, 1), sessionsPolicy("owner: Platform"));
  for (const words of [["coverage"], ["plan", "--key=-1", "--at", "2200-01-01"], ["plan", "--markdown"]]) {
    const local = await cli(...words);
    expect(local.code).toBe(0);
    expect(await remote(...words)).toEqual(local);
  }
});

test("Ctrl-C leaves a deployed run going, and says so", async () => {
  const { work, count } = await deployment(sessions(5, 5), sessionsPolicy());
  const { code, stdout } = await invoke(["run", "--function", "producer"], { signal: AbortSignal.abort() });
  expect(code).toBe(0);
  expect(stdout).toMatch(/sessions: running[\s\S]*pg-retention pause --policy sessions --function producer/);
  await work();
  expect(await count("sessions")).toBe(5);
});

test("a function that does not exist is one clear failure", async () => {
  expect(await invoke(["status", "--function", "nobody"])).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/^error: .*"nobody".*\n$/),
  });
});

test("dead jobs are listed with their last error, or without where it cannot be read, and redriven", async () => {
  const { remote, work, deadUrl, url } = await deployment(
    `${sessions(5, 5)}
     create function refuse() returns trigger language plpgsql as $$ begin raise 'no'; end $$;
     create trigger refuse before delete on sessions for each row execute function refuse()`,
    sessionsPolicy(),
  );
  await Promise.all([remote("run"), work()]);
  await aws.sqs.call("SendMessage", "dead", { MessageBody: "junk" });

  const { stdout } = await remote("dlq", "list");
  expect(stdout).toMatch(/sessions: [\s\S]*a trigger or function raised an exception[\s\S]*not a job/);
  expect(stdout).toContain("pg-retention dlq redrive --function producer");

  const blind = await invoke([
    "dlq",
    "list",
    "--json",
    "--dlq-url",
    deadUrl,
    "--database-url",
    `${url}_missing`,
  ]);
  expect(blind).toMatchObject({ code: 0, stderr: expect.stringContaining("last errors could not be read") });
  expect(blind.json.jobs).toHaveLength(2);

  expect((await remote("dlq", "redrive", "--json")).json).toEqual({ redriven: 1, left: 1 });
  expect(await aws.sqs.bodies("jobs")).toHaveLength(1);
});
