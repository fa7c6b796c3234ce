/*
 * Runs a file, and records what each policy did. The run talks to the database through a proxy, which holds back the
 * server's replies while the test looks at the tables or migrates them. So the order is forced, and nothing is timed.
 */
import { run } from "../../lib/index.ts";
import { startProxy } from "../support/proxy.ts";
import { difference, observe, type Rows } from "./observe.ts";

/** A stretch of one policy's work, under one schema. A migration cuts that work into two steps. */
export interface Step {
  policy: string;
  schema: object;
  before: Rows;
  after: Rows;
  isCutShort: boolean;
}

/** `world.migration` is applied if its moment comes. The result has the world as the run leaves it. */
export async function playRun(db, world, policies?: string[]) {
  let { schema, migration } = world;
  let seen = await observe(db.sql, schema);
  let working: string | undefined;
  let looking = Promise.resolve();
  const steps: Step[] = [];

  const holdRepliesFor = (work: () => Promise<void>) => {
    looking = looking.then(work);
  };
  async function endStep(policy: string, isCutShort = false) {
    const before = seen;
    seen = await observe(db.sql, schema);
    steps.push({ policy, schema, before, after: seen, isCutShort });
  }
  const isMoment = (moment: string) => migration?.after === moment && migration.policy === working;
  async function migrate() {
    const due = migration;
    migration = undefined;
    await endStep(due.policy, true);
    await db.sql.unsafe(due.sql);
    schema = due.schema;
    seen = await observe(db.sql, schema);
  }

  const proxy = await startProxy(db.url);
  proxy.onReply = async ({ committed }) => {
    if (committed && isMoment("its first batch")) {
      holdRepliesFor(async () => {
        if (migration && difference(seen, await observe(db.sql, schema)).size > 0) await migrate();
      });
    }
    await looking;
  };
  const onEvent = (event) => {
    if (event.type === "total") {
      working = undefined;
      holdRepliesFor(() => endStep(event.report.name));
    } else if (event.type === "progress" && working !== event.policy) {
      working = event.policy;
      if (isMoment("it has counted")) holdRepliesFor(migrate);
    }
  };

  // A second worker could be in the middle of a batch, and hold the locks that the migration needs.
  const workers = migration ? 1 : 2;
  const result = await run({ config: world.file, database: proxy.url, policies, workers, onEvent });
  proxy.stop();
  await looking;
  const unclaimed = difference(seen, await observe(db.sql, schema));
  return { result, steps, unclaimed, world: { ...world, schema, migration } };
}
