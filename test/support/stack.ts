import { readFileSync } from "node:fs";
import { afterAll, afterEach, beforeAll, beforeEach, expect } from "@jest/globals";
import { parse } from "yaml";
import { startAws } from "../../local/aws.ts";
import { examplePath } from "../../local/example.ts";
import { synthesise } from "../../local/stack/synthesise.ts";
import { deploy } from "../../local/stack.ts";
import { built } from "./built.ts";
import { startProxy } from "./proxy.ts";

/** An example's policies, without the Rekognition quota that would only make a test wait. */
export function examplePolicies(example: string, { erasures = false } = {}) {
  const policies = parse(readFileSync(examplePath(example, "retention.yaml"), "utf8"), { merge: true });
  for (const [name, { onRequest, orphans }] of Object.entries(policies.policies))
    if (orphans || (onRequest && !erasures)) delete policies.policies[name];
  return { ...policies, rekognition: { callsPerSecond: 500 } };
}

export async function assemble(options) {
  await built("lambdas");
  return synthesise(process.env.TEST_SCRATCH, options);
}

/**
 * Deploys once for the file, since a cold start is most of a test's time, and empties the tables, queues
 * and records before each test. `arrange` gives `{ url, sql }` and the options to synthesise with.
 * Any call that a function's role does not allow fails the test.
 */
export function useStack(arrange) {
  const healers = [];
  const scene = {
    fail: (...args) => healers[healers.push(scene.aws.fail(...args)) - 1],
    intercept: (interceptor) => healers[healers.push(scene.aws.intercept(interceptor)) - 1],

    heal() {
      for (const heal of healers.splice(0)) heal();
      scene.proxy.onReply = undefined;
    },

    /** One firing of the schedule, and all that follows from it. */
    async run(scheduledTime?: Date) {
      await scene.stack.fireSchedule(scheduledTime);
      await scene.stack.poller.drain();
    },

    queued: () => scene.aws.sqs.bodies(scene.stack.poller.queue),
    dead: () => scene.aws.sqs.bodies(scene.stack.deadLetterQueue),
    enqueue: (MessageBody) => scene.aws.sqs.call("SendMessage", scene.stack.poller.queue, { MessageBody }),
    callsOf: (operation) => scene.aws.calls.filter((call) => call.operation === operation),

    async reset() {
      const { sql, aws, stack } = scene;
      scene.heal();
      const tables = await sql`
        select format('%I.%I', schemaname, tablename) from pg_tables
        where schemaname in ('public', 'retention') and tablename not like '%migrations'`.values();
      await sql.unsafe(`truncate ${tables.join(", ")}`);
      for (const queue of [stack.poller.queue, stack.deadLetterQueue])
        await aws.sqs.call("PurgeQueue", queue, {});
      aws.rekognition.collections.clear();
      const logs = [stack.producer, stack.consumer, stack.stats].map((each) => each.logs);
      for (const record of [aws.calls, aws.lambda.abandoned, stack.poller.deliveries, ...logs])
        record.length = 0;
      Object.assign(stack.poller, scene.deployed.poller);
      Object.assign(stack.consumer, scene.deployed.consumer);
    },
  };

  beforeAll(async () => {
    const { url, sql, options } = await arrange();
    const [assembly, aws, proxy] = await Promise.all([assemble(options), startAws(), startProxy(url)]);
    Object.assign(scene, { url, sql, assembly, aws, proxy });
    scene.stack = await deploy(assembly, { aws, database: proxy.url });
    const { batchSize, allowsLoops, concurrency } = scene.stack.poller;
    scene.deployed = {
      poller: { batchSize, allowsLoops, concurrency },
      consumer: { timeoutMs: scene.stack.consumer.timeoutMs },
    };
  }, 120_000);
  beforeEach(scene.reset);
  afterEach(() => expect(scene.stack.denied.splice(0)).toEqual([]));
  afterAll(() => Promise.all([scene.stack?.stop(), scene.aws?.stop(), scene.proxy?.stop()]));
  return scene;
}
