import { check, run } from "../../lib/index.ts";
import { fileOf } from "../engine/setup.ts";

export const OLD = "'2001-02-03'";

export const saying = (pattern) => expect.stringMatching(pattern);

/** The messages of `check` with that severity, each followed by its remedy. */
export async function checked(db, policy, severity) {
  const { problems } = await check({ config: fileOf(policy), database: db.url });
  return problems
    .filter((problem) => problem.severity === severity)
    .map(({ message, remedy = "" }) => `${message} ${remedy}`);
}

/** Runs `p` alone, from a file that has the `others` too. */
export async function runBeside(database, p, others) {
  const { error, policies } = await run({
    config: { policies: { p, ...others } },
    policies: ["p"],
    database,
  });
  if (error) throw error;
  return policies[0];
}

/** A hook for `runWith` that calls `act` once, when the first batch has committed and the next holds no lock yet. */
export function afterFirstBatch(db, act) {
  const hook = async () => {
    if (hook.hasActed || (await db.count("retention.run_policies where rows > 0")) === 0) return;
    hook.hasActed = true;
    await act();
  };
  hook.hasActed = false;
  return hook;
}

export const waitingFor = (db, event) =>
  db.count(`pg_stat_activity where datname = current_database() and wait_event = '${event}'`);
