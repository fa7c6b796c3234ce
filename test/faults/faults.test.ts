// FAULT_SEEDS=200 runs that many seeds, and FAULT_FIRST_SEED=17 starts at that one.

import { setTimeout as sleep } from "node:timers/promises";
import postgres from "postgres";
import { throughPooler } from "../../local/pooler.ts";
import { startPostgres } from "../../local/postgres.ts";
import { assemble, useStack } from "../support/stack.ts";
import { endUndo } from "../support/undo.ts";
import { FAULTS, seeded } from "./faults.ts";
import { handlers, policies, populate, rowsLeft, SCHEMA, variables, violations, WRITES } from "./world.ts";

const KINDS = Object.keys(FAULTS);
const FIRST_SEED = Number(process.env.FAULT_FIRST_SEED ?? 0);
const SHORT_RUN = Math.ceil(KINDS.length / 2);
const SEEDS = Number(process.env.FAULT_SEEDS ?? 2);
const ARTICLE_DAYS = { before: 30, after: 60 };

let server;
let pooler;
let changed;
/** How many replies, commits and batches a run without faults sees. Faults are spread over so many. */
let calm;

const scene = useStack(async () => {
  server = await startPostgres();
  const sql = postgres(server.url, { onnotice: () => {} });
  await sql.unsafe(SCHEMA);
  changed = await assemble({ policies: policies(ARTICLE_DAYS.after), handlers, variables, concurrency: 2 });
  pooler = await throughPooler(server.url);
  return {
    url: pooler.url,
    sql,
    options: { policies: policies(ARTICLE_DAYS.before), handlers, variables, concurrency: 2 },
  };
});

beforeAll(async () => {
  await populate(scene, 0);
  const { seen, count } = await startCounting();
  calm = seen;
  scene.proxy.onReply = count;
  await scene.run();
});

afterAll(async () => {
  await scene.sql.end();
  await Promise.all([pooler.stop(), server.stop()]);
});

/** `count` gives the counters that a reply has advanced. A batch is a commit after which fewer rows are left. */
async function startCounting() {
  const seen = { replies: 0, commits: 0, batches: 0 };
  let fewest = await rowsLeft(scene);
  async function count({ committed }) {
    // The server may be restarting.
    const left = committed ? await rowsLeft(scene).catch(() => fewest) : fewest;
    const advanced = ["replies", ...(committed ? ["commits"] : []), ...(left < fewest ? ["batches"] : [])];
    fewest = Math.min(fewest, left);
    return Object.fromEntries(advanced.map((counter) => [counter, ++seen[counter]]));
  }
  return { seen, count };
}

test("the checks pass after one run without faults, and fail before it", async () => {
  await populate(scene, 1);
  expect(Object.keys(await violations(scene, ARTICLE_DAYS.before))).toHaveLength(12);
  await scene.run();
  expect(await violations(scene, ARTICLE_DAYS.before)).toEqual({});

  // What had to wait goes with the next run.
  await endUndo(scene.sql);
  await scene.run(new Date(Date.now() + 86_400_000));
  expect(await violations(scene, ARTICLE_DAYS.before)).toEqual({});
  expect(scene.aws.s3.buckets.get("media").keys()).toHaveLength(5);
  expect([
    ...(await scene.sql`select from members union all select from retention.marks where kind in ('resource', 'orphan')`),
  ]).toHaveLength(2);
});

/** Two kinds in turn, so that a short run meets them all, and a few more by chance. */
const cases = Array.from({ length: SEEDS }, (_, n) => {
  const seed = FIRST_SEED + n;
  const random = seeded(`kinds/${seed}`);
  return [
    seed,
    KINDS.filter((_kind, index) => random.chance(0.15) || index % SHORT_RUN === seed % SHORT_RUN),
  ];
});

test.each(cases)("seed %i: %j", async (seed, kinds) => {
  await populate(scene, seed);
  const storm = createStorm(seed);
  for (const kind of kinds) FAULTS[kind]({ ...storm, random: seeded(`${kind}/${seed}`) });
  try {
    const stopWriting = keepWriting(seeded(`application/${seed}`));
    await storm.rage().finally(stopWriting);

    await scene.stack.redrive();
    await scene.stack.poller.drain();
    // The next run would do the work of a job whose message was lost, and so hide the loss.
    const lost =
      await scene.sql`select policy, status, error from retention.jobs where status in ('queued', 'failed')`;
    expect([...lost]).toEqual([]);
    scene.aws.lambda.abandoned.length = 0;
    await endUndo(scene.sql);
    await scene.run(new Date(Date.now() + 86_400_000));

    expect(await violations(scene, storm.articleDays())).toEqual({});
    expect(await scene.dead()).toEqual([]);
    expect(scene.aws.lambda.abandoned).toEqual([]);
  } finally {
    if (storm.articleDays() !== ARTICLE_DAYS.before) await scene.stack.update(scene.assembly);
  }
});

function createStorm(seed) {
  const random = seeded(`moments/${seed}`);
  const planned = [];
  const acting = [];
  const later = [];
  const schedule = [new Date()];
  let articleDays = ARTICLE_DAYS.before;

  const plan = (counter) => (act) =>
    planned.push({ counter, at: 1 + random.below(calm[counter] * 0.9), act });

  function actAt(reached) {
    const results = planned.filter(({ counter, at }) => reached[counter] === at).map(({ act }) => act());
    acting.push(...results);
    return results.find((result) => result === "cut");
  }

  return {
    scene,
    server,
    schedule,
    sometime: plan("replies"),
    atCommit: plan("commits"),
    atBatch: plan("batches"),
    afterwards: (act) => later.push(act),
    articleDays: () => articleDays,

    /** What the old policy has not taken by the time the new one is deployed must stay. */
    async keepArticlesLonger() {
      articleDays = ARTICLE_DAYS.after;
      await scene.stack.update(changed);
      await persistently(
        () => scene.sql`
          insert into ever.kept_articles
          select id from articles where published_at > now() - ${articleDays} * interval '1 day' for key share`,
      );
    },

    async rage() {
      const { count } = await startCounting();
      scene.proxy.onReply = (reply) => count(reply).then(actAt);
      const producing = Promise.all(schedule.map((time) => scene.stack.fireSchedule(time)));
      await scene.stack.poller.drain(producing);
      scene.heal();
      await Promise.all(acting);
      await persistently(() => scene.sql`select`);
      for (const act of later) await act();
    },
  };
}

/** Through a restart of the server. */
async function persistently(query, attempts = 100) {
  try {
    return await query();
  } catch (error) {
    if (attempts === 0) throw error;
    await sleep(50);
    return persistently(query, attempts - 1);
  }
}

/** A write may fail, as when its article has just gone or the server is down. It is then not in `ever`. */
function keepWriting(random) {
  const sql = postgres(server.url, { max: 1, backoff: 0.05, onnotice: () => {} });
  let stopped = false;
  async function write() {
    let committed = 0;
    for (let id = 1000; !stopped; id++) {
      const [{ status }] = await Promise.allSettled([
        WRITES[random.below(WRITES.length)](sql, id, random),
        sleep(15),
      ]);
      committed += Number(status === "fulfilled");
    }
    await sql.end();
    return committed;
  }
  const writing = write();
  return async () => {
    stopped = true;
    expect(await writing).toBeGreaterThan(0);
  };
}
