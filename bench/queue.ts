import postgres from "postgres";
import { startAws } from "../local/aws.ts";
import { createScratch } from "../local/scratch.ts";
import { synthesise } from "../local/stack/synthesise.ts";
import { deploy } from "../local/stack.ts";
import { bundleLambdas } from "../scripts/bundles.ts";
import { seconds } from "./harness.ts";

export interface QueueResult {
  jobs: number;
  sendMessageBatchCalls: number;
  /** From the schedule's event until the last job is in the queue. */
  queueSeconds: number;
  /** From then until the last job is done. */
  consumeSeconds: number;
}

/** A collection is a job of its own. The quota is lifted, or it would be all that is measured. */
const policies = {
  version: 1 as const,
  rekognition: { callsPerSecond: 1000 },
  policies: {
    events: {
      table: "events",
      expire: { at: "expires_at" },
      actions: [{ deleteCollection: "collection" }, { set: { collection: null } }],
    },
  },
};

/** Takes single-row jobs through the real handlers and the local queue, in a new database at `serverUrl`. */
export async function measureQueue(serverUrl: string, jobs: number): Promise<QueueResult> {
  const name = `queue_${jobs}`;
  const admin = postgres(serverUrl, { max: 1 });
  await admin`create database ${admin(name)}`;
  const url = new URL(name, serverUrl).href;
  const sql = postgres(url, { max: 1 });
  await sql.unsafe(`
    create table events (id int primary key, collection text unique, expires_at timestamptz not null);
    insert into events select id, 'event-' || id, now() - interval '1 day' from generate_series(1, ${jobs}) as id;
    analyze events`);

  const [aws] = await Promise.all([startAws(), bundleLambdas()]);
  for (let id = 1; id <= jobs; id++) aws.rekognition.createCollection(`event-${id}`);
  const scratch = createScratch();
  const stack = await deploy(synthesise(scratch.path, { policies }), { aws, database: url });
  try {
    const queueSeconds = await seconds(() => stack.fireSchedule());
    const consumeSeconds = await seconds(() => stack.poller.drain());

    const left = await sql`select from events where collection is not null`;
    const { size } = aws.rekognition.collections;
    if (left.length + size > 0) throw new Error(`${left.length} events and ${size} collections are left.`);
    const sends = aws.calls.filter(({ operation }) => operation === "SendMessageBatch");
    return { jobs, sendMessageBatchCalls: sends.length, queueSeconds, consumeSeconds };
  } finally {
    await Promise.all([stack.stop(), sql.end(), aws.stop(), scratch.remove()]);
    await admin`drop database ${admin(name)} with (force)`.finally(() => admin.end());
  }
}
