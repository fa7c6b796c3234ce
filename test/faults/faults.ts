import { createHash } from "node:crypto";
import { AwsError } from "../../local/aws/service.ts";
import { handlers, protectMany } from "./world.ts";

/** The same numbers for the same name. Which step a fault meets also depends on the machine's timing. */
export function seeded(name: string) {
  let drawn = 0;
  const next = () => createHash("sha256").update(`${name}/${drawn++}`).digest().readUInt32BE() / 2 ** 32;
  return { below: (limit: number) => Math.floor(next() * limit), chance: (share: number) => next() < share };
}

/** The consumer starts no batch in its last 45 seconds. */
const NO_TIME_LEFT_MS = 45_000;

const AWS_ERRORS = {
  rekognition: ["ThrottlingException", "InternalServerError"],
  lambda: ["TooManyRequestsException", "InternalError"],
  s3: ["SlowDown", "InternalError"],
  sqs: ["RequestThrottled", "InternalError"],
};

const isSend = ({ operation }) => operation === "SendMessageBatch";

/**
 * Each arms one kind of fault. `sometime(act)` acts at a random reply of the database, and `atCommit(act)`
 * at a random commit, before the client hears of it. Few commits delete rows, so `atBatch(act)` picks among
 * those. `afterwards(act)` acts once the storm is over.
 */
export const FAULTS = {
  "duplicate messages"({ scene, random }) {
    scene.intercept(async (call, perform) => {
      while (isSend(call) && random.chance(0.6)) await perform();
      return perform();
    });
  },

  "late messages"({ scene, random, afterwards }) {
    scene.intercept(async (call, perform) => {
      if (!isSend(call)) return perform();
      const reply = await perform();
      for (const { MessageBody } of call.input.Entries) {
        if (random.chance(0.5)) afterwards(() => scene.enqueue(MessageBody));
      }
      return reply;
    });
  },

  "reordered messages"({ scene, random, sometime }) {
    const { aws, stack } = scene;
    async function hideSome() {
      await aws.sqs.receive(stack.poller.queue, 1 + random.below(3));
    }
    for (let n = 0; n < 4; n++) sometime(hideSome);
  },

  "handlers killed"({ scene: { stack }, sometime, atCommit }) {
    const kill = () => Promise.all([stack.producer.crash(), stack.consumer.crash()]);
    sometime(kill);
    atCommit(kill);
  },

  "connections cut"({ sometime }) {
    for (let n = 0; n < 4; n++) sometime(() => "cut");
  },

  "connections cut between commit and reply"({ atCommit, atBatch }) {
    for (const at of [atCommit, atCommit, atCommit, atBatch, atBatch, atBatch]) at(() => "cut");
  },

  "PostgreSQL restarted"({ server, random, sometime }) {
    sometime(() => server.restart(random.chance(0.5) ? "immediate" : "fast"));
  },

  "throttling and 5xx"({ scene, random }) {
    scene.intercept(async ({ service }, perform) => {
      if (!AWS_ERRORS[service] || random.chance(0.65)) return perform();
      const [throttled, internal] = AWS_ERRORS[service];
      if (random.chance(0.4)) throw new AwsError(throttled);
      // A 5xx does not say whether the work was done.
      if (random.chance(0.5)) await perform();
      throw new AwsError(internal);
    });
  },

  "a user's function fails"({ scene: { aws }, random, afterwards }) {
    const sound = aws.lambda.functions.get(handlers.search);
    aws.lambda.functions.set(handlers.search, async (event) => {
      if (random.chance(0.4)) return sound(event);
      await sound({ rows: event.rows.slice(0, random.below(event.rows.length)) });
      return { failed: true, payload: { errorType: "Error", errorMessage: "half done" } };
    });
    afterwards(() => aws.lambda.functions.set(handlers.search, sound));
  },

  "two runs at once"({ schedule, random }) {
    schedule.push(new Date(schedule[0].getTime() + 60_000));
    if (random.chance(0.5)) schedule.push(schedule[0]);
  },

  "a policy changed"({ sometime, keepArticlesLonger }) {
    sometime(keepArticlesLonger);
  },

  "a policy paused"({ scene: { stack }, random, sometime, afterwards }) {
    const policies = [undefined, ["articles"], ["events", "sessions"]][random.below(3)];
    sometime(() => stack.producer.invoke({ command: "pause", policies }));
    afterwards(async () => {
      const { payload } = await stack.producer.invoke({ command: "resume" });
      expect(payload).toEqual({ ok: true, result: { paused: [] } });
    });
  },

  "bursts of protection"({ scene, sometime }) {
    for (let n = 0; n < 30; n++) sometime(() => Promise.allSettled([protectMany(scene, n)]));
  },

  "deadlines near"({ scene, random, afterwards }) {
    const { consumer, poller } = scene.stack;
    const { timeoutMs } = consumer;
    const relax = () => Object.assign(consumer, { timeoutMs });
    consumer.timeoutMs = NO_TIME_LEFT_MS + 30 + random.below(150);
    // On a busy machine so little time gets no job anywhere, so it is only for a while.
    scene.intercept((_call, perform) => {
      if (poller.deliveries.length > 12) relax();
      return perform();
    });
    afterwards(relax);
  },
};
