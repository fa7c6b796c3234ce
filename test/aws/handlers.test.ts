import { randomUUID } from "node:crypto";
import { mkdtempSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { jest } from "@jest/globals";
import { handler as consumer } from "../../lambdas/consumer.ts";
import { handler as migrate } from "../../lambdas/migrate.ts";
import { handler as producer } from "../../lambdas/producer.ts";
import { handler as stats } from "../../lambdas/stats.ts";
import { run } from "../../lib/index.ts";
import { MIGRATIONS } from "../../lib/state/migrations/index.ts";
import { createDatabase } from "../support/database.ts";
import { startProxy } from "../support/proxy.ts";
import { until } from "../support/until.ts";
import { callsOf, useAws } from "./setup.ts";

const config = {
  version: 1,
  policies: {
    articles: {
      table: "articles",
      age: "at",
      groupBy: "feed",
      tenant: "select owner from feeds where id = articles.feed",
      expire: { after: { query: "select days from feeds where id = articles.feed", unit: "days" } },
      guard: { maxRows: 10 },
      actions: ["delete"],
    },
    events: { table: "events", expire: { at: "at" }, actions: [{ deleteCollection: "name" }, "delete"] },
  },
};

// The handlers keep their clients and policies between invocations, so the file has one set of each.
const aws = useAws(beforeAll, afterAll);
let sql;
let database;
let lines;

beforeAll(async () => {
  ({ sql, url: database } = await createDatabase(`
    create table feeds (id int primary key, owner text, days int);
    create table articles (id serial primary key, feed int, at timestamptz default '2020-01-01');
    create table events (name text primary key, at timestamptz default '2020-01-01')`));
  const root = mkdtempSync(join(process.env.TEST_SCRATCH, "task-"));
  writeFileSync(join(root, "retention.json"), JSON.stringify(config));
  Object.assign(process.env, {
    LAMBDA_TASK_ROOT: root,
    POWERTOOLS_SERVICE_NAME: "test",
    DATABASE_SECRET_ARN: aws.secrets.put("database", database),
    DATABASE_TLS: "off",
    QUEUE_URL: (await aws.sqs.createQueue("jobs")).url,
  });
});

beforeEach(async () => {
  lines = [];
  jest.spyOn(process.stdout, "write").mockImplementation((text) => lines.push(JSON.parse(text)) > 0);
  jest.spyOn(process.stderr, "write").mockImplementation((text) => lines.push(JSON.parse(text)) > 0);
  await sql.unsafe(`
    drop schema if exists retention cascade; truncate feeds, articles, events;
    insert into feeds values (1, 'ann', 30), (2, 'bob', 30); insert into articles (feed) values (1), (1), (2)`);
  await aws.sqs.call("PurgeQueue", "jobs", {});
  await migrate({ RequestType: "Create" }, context());
});
afterEach(() => jest.restoreAllMocks());

const context = (remainingMs = 300_000) => ({
  awsRequestId: randomUUID(),
  functionName: "function",
  invokedFunctionArn: "arn:aws:lambda:us-east-1:000000000000:function:function",
  getRemainingTimeInMillis: () => remainingMs,
});
const scheduled = (dryRun = false) =>
  producer({ command: "scheduled", scheduledTime: "2030-01-01T03:00:00Z", dryRun }, context());
const logged = (message) => lines.filter((line) => line.message === message);
const metric = (name) => lines.findLast((line) => line._aws && name in line)?.[name];
const articles = async () => (await sql`select from articles`).length;

async function consumeQueued(attempt = 1) {
  const Records = (await aws.sqs.receive("jobs", 10)).map((message) => ({
    messageId: message.MessageId,
    receiptHandle: message.ReceiptHandle,
    body: message.Body,
    attributes: { ApproximateReceiveCount: String(attempt) },
  }));
  return consumer({ Records }, context());
}

describe("producer", () => {
  test("a run logs one line a batch and one total a policy", async () => {
    await scheduled();
    expect(await consumeQueued()).toEqual({ batchItemFailures: [] });

    expect(await articles()).toBe(0);
    expect(logged("batch").reduce((sum, { rows }) => sum + rows, 0)).toBe(3);
    expect(
      logged("total")
        .map(({ policy, rows }) => [policy, rows])
        .sort(),
    ).toEqual([
      ["articles", 3],
      ["events", 0],
    ]);
  });

  test("a dry run logs its plan and a heartbeat, and neither queues nor records anything", async () => {
    await scheduled(true);

    expect(logged("plan")).toMatchObject([
      { policy: "articles", rows: 3 },
      { policy: "events", rows: 0 },
    ]);
    expect(metric("ScheduledRuns")).toBe(1);
    expect(await aws.sqs.bodies("jobs")).toEqual([]);
    expect(await sql`select from retention.runs`).toHaveLength(0);
  });

  test("a refused policy fails the schedule's invocation, after the others are queued", async () => {
    await sql`alter table events rename name to renamed`;
    const outcome = await scheduled().catch((error) => error);
    await sql`alter table events rename renamed to name`;

    expect(outcome.message).toMatch(/^Policy events ended as refused/);
    await consumeQueued();
    expect(await articles()).toBe(0);
  });

  test("a job that a consumer has already failed does not fail the producer", async () => {
    await sql`insert into events values ('event-1')`;
    await scheduled();
    aws.fail("event-1", "ThrottlingException", 1);
    await consumeQueued();

    expect(await scheduled()).toMatchObject({ ok: true, result: { policies: [{}, { status: "failed" }] } });
  });

  test("requests with one key are one run, unless they are for different groups", async () => {
    const start = (group) =>
      producer({ command: "start", policies: ["articles"], group, key: "sync-7" }, context());
    const [first, again] = [await start(1), await start(1), await start(2)];
    await consumeQueued();

    expect(again.result.runId).toBe(first.result.runId);
    expect(await articles()).toBe(0);
  });

  test("the status of ten runs that each hold 10,000 groups fits in a reply, and says how many it leaves out", async () => {
    await sql`insert into articles (feed) select 2 from generate_series(1, 20)`;
    for (let run = 0; run < 10; run++) await producer({ command: "run", policies: ["articles"] }, context());
    await sql`
      insert into retention.budgets
      select (jsonb_populate_record(b, jsonb_build_object('group_values', jsonb_build_array(n::text)::text))).*
      from retention.budgets b, generate_series(10001, 19999) as n where held`;

    const reply = await producer({ command: "status" }, context());

    expect(JSON.stringify(reply).length).toBeLessThan(6 * 2 ** 20);
    const { holds, moreHolds } = reply.result.policies[0].lastRun;
    expect([holds.length, moreHolds]).toEqual([1_000, 9_000]);
  });

  test("a count that would outlive the invocation is stopped, and Lambda's retry goes on with the run", async () => {
    const invocation = context(45_200);
    const start = (given) => producer({ command: "start", policies: ["articles"] }, given);
    await sql.unsafe(`
      alter table feeds rename to real_feeds;
      create view feeds as select real_feeds.* from real_feeds, pg_sleep(30)`);
    const failure = await start(invocation).catch((error) => error);
    await sql.unsafe("drop view feeds; alter table real_feeds rename to feeds");

    expect(failure.code).toBe("OutOfTime");
    expect(await sql`select status from retention.run_policies`).toEqual([{ status: "behind" }]);
    await start({ ...context(), awsRequestId: invocation.awsRequestId });
    await consumeQueued();
    expect(await sql`select status, rows::int from retention.run_policies`).toEqual([
      { status: "done", rows: 3 },
    ]);
  });

  test("an operator's mistake is answered; an application's is thrown, for the alarm", async () => {
    const mistake = { policies: ["artciles"] };
    expect(await producer({ command: "run", ...mistake }, context())).toMatchObject({
      error: { kind: "refused" },
    });
    await expect(producer({ command: "start", ...mistake }, context())).rejects.toThrow(
      'Did you mean "articles"?',
    );
  });
});

describe("consumer", () => {
  beforeEach(async () => {
    await sql`insert into events values ('event-1')`;
    await producer({ command: "start", policies: ["events"] }, context());
  });

  test.each([
    ["InternalServerError", 2, [4, 5], 0],
    ["ThrottlingException", 3, [240, 300], 0],
    ["AccessDeniedException", 1, [1, 1], 0],
    ["ThrottlingException", 4, [1, 1], 1],
  ])("%s on attempt %d is reported, and comes back in %j s", async (code, attempt, [least, most], dead) => {
    aws.fail("event-1", code, 1);
    expect((await consumeQueued(attempt)).batchItemFailures).toHaveLength(1);

    const { VisibilityTimeout } = callsOf(aws, "ChangeMessageVisibility").at(-1).input;
    expect(VisibilityTimeout).toBeGreaterThanOrEqual(least);
    expect(VisibilityTimeout).toBeLessThanOrEqual(most);
    expect([metric("FailedAttempts"), metric("JobsDead")]).toEqual([1, dead]);
  });

  test.each([
    ["is missing at the first attempt, as in a wrong region", false, 1, [0, 1]],
    ["is missing at a retry", false, 2, [0, 0]],
    ["is there", true, 1, [1, 0]],
  ])("the metrics of a collection that %s", async (_, exists, attempt, deletedAndGone) => {
    if (exists) aws.rekognition.createCollection("event-1");
    await consumeQueued(attempt);
    expect([metric("ResourcesDeleted"), metric("ResourcesGone")]).toEqual(deletedAndGone);
  });

  test("a database that has turned read-only, as the old writer does in a failover, is waited for", async () => {
    const name = sql(new URL(database).pathname.slice(1));
    await sql`alter database ${name} set default_transaction_read_only = on`;
    await consumeQueued().finally(() =>
      sql.begin("read write", (tx) => tx`alter database ${name} reset default_transaction_read_only`),
    );

    expect(logged("job failed")).toMatchObject([{ kind: "throttled", code: "25006" }]);
    expect(callsOf(aws, "ChangeMessageVisibility").at(-1).input.VisibilityTimeout).toBeGreaterThanOrEqual(60);
  });

  test("a failed job is reported even where its backoff cannot be set", async () => {
    aws.fail("event-1", "InternalServerError", 1);
    aws.fail("ChangeMessageVisibility", "AccessDeniedException", 1);
    expect((await consumeQueued()).batchItemFailures).toHaveLength(1);
  });
});

describe("stats", () => {
  const get = async (queryStringParameters, method = "GET") => {
    const { statusCode, body } = await stats(
      { requestContext: { http: { method } }, queryStringParameters },
      context(),
    );
    return { statusCode, ...JSON.parse(body) };
  };
  const monitor = () => stats({ command: "monitor" }, context());
  const sync = (group) => run({ config, database, policies: ["articles"], group, trigger: "sync" });

  test("team-reader rules 7 and 8: cleanups in the application's own process are counted", async () => {
    await sql`update feeds set days = 0 where owner = 'bob'`;
    await sync("1");
    await sync("2");

    await monitor();
    expect(metric("CleanupErrorRate")).toBe(50);
    expect(await get()).toMatchObject({
      statusCode: 200,
      total: { rows: 2, errorRate: 0.5, averageDurationMs: expect.any(Number) },
      policies: [{ name: "articles", rows: 2 }],
    });
    expect((await get({ tenant: "ann", since: "1h" })).total).toMatchObject({ rows: 2, errorRate: 0 });

    await sql`update retention.cleanup_log set logged_at = now() - interval '25 hours'`;
    await monitor();
    expect(metric("CleanupErrorRate")).toBe(0);
  });

  test("a hold is published until it is approved, whatever scoped runs come between", async () => {
    await sql`insert into articles (feed) select 2 from generate_series(1, 20)`;
    const { result } = await scheduled();
    await sync("1");
    await monitor();
    expect(metric("PoliciesHeld")).toBe(1);
    expect(lines.findLast((line) => line._aws && line.policy === "articles").Backlog).toBe(23);

    await producer({ command: "approve", runId: result.runId }, context());
    await consumeQueued();
    await monitor();
    expect([metric("PoliciesHeld"), await articles()]).toEqual([0, 0]);
  });

  test.each([
    [{ since: "30" }, "GET", 400],
    [{ since: "-1 day" }, "GET", 400],
    [{ tennant: "ann" }, "GET", 400],
    [{}, "DELETE", 405],
  ])("%j by %s gets %d and a reason", async (query, method, statusCode) => {
    expect(await get(query, method)).toEqual({ statusCode, error: expect.any(String) });
  });
});

test("the migration tries again when the database does not answer at first", async () => {
  const proxy = await startProxy(database);
  proxy.stop();
  jest.replaceProperty(process, "env", {
    ...process.env,
    DATABASE_SECRET_ARN: aws.secrets.put("waking", proxy.url),
  });
  await sql`drop schema retention cascade`;
  const asked = aws.calls.length;

  const migrating = migrate({ RequestType: "Create" }, context());
  await until(() => aws.calls.length > asked + 1);
  await proxy.resume();
  await migrating.finally(proxy.stop);

  expect(await sql`select from pg_namespace where nspname = 'retention'`).toHaveLength(1);
});

test("under a publication, neither a consumer nor a deployment migrates until the prop allows it", async () => {
  await scheduled();
  await sql`create publication everything for all tables`;
  MIGRATIONS.push({
    name: "9999-note",
    additive: true,
    statements: ["alter table retention.runs add note text"],
  });
  try {
    expect((await consumeQueued()).batchItemFailures).not.toEqual([]);
    expect(logged("job failed")[0]).toMatchObject({
      kind: "refused",
      cause: expect.stringMatching(/everything/),
    });
    await expect(migrate({ RequestType: "Create" }, context())).rejects.toThrow('MigratedTo: "9999-note"');
    // An update may be part of a rollback, so it must not fail.
    await expect(migrate({ RequestType: "Update" }, context())).resolves.toBeDefined();

    jest.replaceProperty(process, "env", { ...process.env, SUBSCRIBERS_MIGRATED_TO: "9999-note" });
    await migrate({ RequestType: "Update" }, context());
    expect(logged("migrated").at(-1).applied).toEqual(["9999-note"]);
  } finally {
    MIGRATIONS.pop();
    await sql`drop publication everything`;
  }
});

test("deleting the stack leaves the schema", async () => {
  await migrate({ RequestType: "Delete" }, context());
  expect(await sql`select from pg_namespace where nspname = 'retention'`).toHaveLength(1);
});
