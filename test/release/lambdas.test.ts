import { jest } from "@jest/globals";
import { parse } from "yaml";
import { handler as producer } from "../../lambdas/producer.ts";
import { handler as stats } from "../../lambdas/stats.ts";
import { useAws } from "../aws/setup.ts";
import { invoke } from "../cli/project.ts";
import { expectAsReleased, fixture, RUNS } from "./answers.ts";
import { releasedDatabase } from "./database.ts";
import { consumeAll, context, deploy } from "./lambdas.ts";

const document = parse(fixture("retention.yaml"), { merge: true });
const aws = useAws(beforeAll, afterAll);
let db;

beforeAll(async () => {
  db = await releasedDatabase();
  await deploy(aws, db.url, "retention.yaml");
});

// The handlers keep the database's address between invocations, so each test reloads the same database.
beforeEach(async () => {
  const loader = db.connect({ max: 1 });
  await loader.unsafe(
    `drop schema retention, public cascade; create schema public; ${fixture("database.sql")}`,
  );
  await loader.end();
  await aws.sqs.call("PurgeQueue", "jobs", {});
  for (const stream of [process.stdout, process.stderr]) jest.spyOn(stream, "write").mockReturnValue(true);
});
afterEach(() => jest.restoreAllMocks());

test("the queued jobs of every kind are carried out as they were stored", async () => {
  const jobs = () => db.column(`select id || ' ' || status from retention.jobs where id >= 8 order by id`);
  expect(await jobs()).toEqual(["8 queued", "9 queued", "10 queued", "11 queued", "12 queued"]);
  for (const id of [1, 2, 9]) aws.rekognition.createCollection(`album-${id}`, []);
  // A new split would replace the stored jobs. These rows have not expired.
  await db.sql.unsafe(`
    insert into tokens values (9, '3000-01-01Z');
    insert into carts values (9, '3000-01-01Z', 'cy');
    insert into albums values (9, '3000-01-01Z', 'album-9')`);
  for (const message of JSON.parse(fixture("messages.json")))
    await aws.sqs.call("SendMessage", "jobs", { MessageBody: JSON.stringify(message) });

  await consumeAll(aws);

  expect(await jobs()).toEqual(["8 done", "9 done", "10 done", "11 done", "12 done"]);
  expect(await Promise.all(["logs", "tokens", "carts", "albums"].map(db.ids))).toEqual([
    [4],
    [6, 9],
    [4, 9],
    [3, 9],
  ]);
  expect([...aws.rekognition.collections.keys()]).toEqual(["album-9"]);
  expectAsReleased(
    "producer-report",
    await producer({ command: "report", runId: RUNS.unfinished }, context()),
  );
});

test("a request that is repeated after the upgrade is the same run", async () => {
  const request = { command: "start", key: "nightly", policies: ["logs", "tokens", "carts", "albums"] };

  expect(await producer(request, context())).toMatchObject({ result: { runId: RUNS.unfinished } });
  expect(await aws.sqs.bodies("jobs")).toEqual([]);
});

test("a held run is released through the queue", async () => {
  await producer({ command: "approve", runId: RUNS.held }, context());
  await consumeAll(aws);

  expect([await db.ids("invoices"), await db.ids("orders")]).toEqual([[4], [5]]);
});

test("the producer takes every released command", async () => {
  const ask = (command, rest = {}) => producer({ command, ...rest }, context());
  const scope = { policies: ["sessions"], group: "bob", tenant: "bob" };
  const start = { ...scope, trigger: "sync" };
  const event = {
    id: "1",
    "detail-type": "Start pg-retention run",
    detail: { deployment: "release", ...start },
  };
  const schedule = { scheduledTime: "2030-01-01T03:00:00Z" };

  expectAsReleased("status", (await ask("status")).result);
  expectAsReleased("plan", (await ask("scheduled", { ...schedule, dryRun: true })).result);
  expectAsReleased("producer-commands", {
    jobErrors: await ask("jobErrors", { jobs: [3] }),
    stats: await ask("stats", { sinceSeconds: 3600, policies: ["sessions"], tenant: "ann" }),
    plan: await ask("plan", scope),
    start: await producer({ command: "start", ...start, key: "a" }, context(":on-demand")),
    event: await producer(event, context(":on-demand")),
    run: await ask("run", { ...start, key: "b", approve: true }),
    approve: await ask("approve", { runId: RUNS.held, policies: ["invoices"] }),
    pause: await ask("pause", { policies: ["logs"], reason: "audit" }),
    resume: await ask("resume", { policies: ["logs"] }),
    refused: await ask("plan", { policies: ["unknown"] }),
  });
  expect(await ask("scheduled", { ...schedule, dryRun: false })).toMatchObject({ ok: true });
  expect(await ask("policies")).toMatchObject({ result: { document: { policies: document.policies } } });
  expect(await ask("queues")).toMatchObject({
    result: { queueUrl: process.env.QUEUE_URL, deadLetterQueueUrl: process.env.DEAD_LETTER_QUEUE_URL },
  });
});

test("--function asks the producer", async () => {
  aws.lambda.functions.set("producer", async (event) => ({
    failed: false,
    payload: await producer(event, context()),
  }));

  expectAsReleased("stats", (await invoke(["stats", "--json", "--function", "producer"])).json);
});

test("the stats route takes its released parameters", async () => {
  async function request(method, queryStringParameters) {
    const reply = await stats({ requestContext: { http: { method } }, queryStringParameters }, context());
    return { ...reply, body: JSON.parse(reply.body) };
  }

  expect((await request("GET")).body).toMatchObject({ sinceSeconds: 86_400 });
  expectAsReleased("stats", (await request("GET", { since: "7 days" })).body);
  expectAsReleased(
    "stats-route",
    await request("GET", { since: "2h", policy: "sessions,ledger", tenant: "ann" }),
  );
  expect(await request("GET", { since: "soon" })).toMatchObject({
    statusCode: 400,
    body: { error: expect.any(String) },
  });
});
