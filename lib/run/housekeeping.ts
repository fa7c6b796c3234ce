import { sql } from "drizzle-orm";
import type { Limits } from "../core/limits.ts";
import { mustStop } from "../core/limits.ts";
import type { Engine } from "../engine/engine.ts";
import { describeStranded, waitingResources } from "../jobs/resources/owners.ts";
import { autocommit } from "../postgres/client/database.ts";
import { texts } from "../postgres/sql.ts";
import { isScoped } from "../rule/scope.ts";
import { readDeferred } from "../saved/deferred.ts";
import { dropAside, expireSome } from "../saved/expire.ts";
import { mergeHistory } from "../state/history.ts";
import type { Run } from "../state/runs.ts";
import { addWarning } from "../state/runs.ts";

/** Follows every run. A scoped one is on the application's time, so it does only a little. */
export async function keepHouse(
  { database, file }: Engine,
  run: Run,
  names: string[],
  limits: Limits,
): Promise<void> {
  const isLeft = sql`policy <> all(${texts(file.policies.map(({ name }) => name))})`;
  const warnings: { policy: string; warning: string }[] = [];

  for (let mayBeMore = true, isFirst = true; mayBeMore; isFirst = false) {
    const [expired, left = []] = await autocommit(database, (tx) =>
      Promise.all([
        expireSome(tx),
        isFirst && !isScoped(run) ? readDeferred(tx, isLeft) : undefined,
        isFirst && !isScoped(run) && mergeHistory(tx),
      ]),
    );
    for (const partition of expired.partitions) {
      const warning = await dropAside(database, partition);
      if (warning) warnings.push({ policy: partition.policy, warning });
    }
    const waiting = left.length > 0 ? await database.transaction((tx) => waitingResources(tx, file)) : [];
    for (const each of waiting)
      if (each.stranded) warnings.push({ policy: each.policy, warning: describeStranded(each) });
    mayBeMore = expired.mayBeMore && !isScoped(run) && !mustStop(limits);
  }

  for (const { policy, warning } of warnings) {
    const id = { runId: run.id, policy: names.includes(policy) ? policy : (names[0] ?? "") };
    await database.transaction((tx) => addWarning(tx, id, warning));
  }
}
