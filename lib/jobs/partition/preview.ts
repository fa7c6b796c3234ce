import { sum } from "../../core/lists.ts";
import type { PartitionPlan } from "../../core/results.ts";
import { displayName } from "../../postgres/catalog/catalog.ts";
import type { Database } from "../../postgres/client/database.ts";
import { troubleOf } from "../../postgres/client/errors.ts";
import type { Rule } from "../../rule/rule.ts";
import type { DuePartitions } from "./due.ts";
import type { Verdict } from "./verdict.ts";
import { isQuickToTest, SLOW_MS, STRADDLES, testPartition } from "./verdict.ts";

const TOO_SLOW = { reason: "its rows cannot be tested quickly" };

/** What would become of each partition that may hold expired rows. It takes no lock that a writer would wait for. */
export async function previewPartitions(
  database: Database,
  rule: Rule,
  now: string,
  due: DuePartitions,
): Promise<PartitionPlan[]> {
  const plans: PartitionPlan[] = [];
  for (const partition of due.partitions) {
    const verdict: Verdict = partition.reason
      ? { reason: partition.reason }
      : await database
          .transaction(
            async (tx): Promise<Verdict> => {
              const started = performance.now();
              const tested = await testPartition(tx, rule, now, due.partitioning, partition);
              return "reason" in tested ||
                tested.isProven ||
                (await isQuickToTest(tx, partition, performance.now() - started))
                ? tested
                : TOO_SLOW;
            },
            {
              statementTimeoutMs: SLOW_MS,
            },
          )
          .catch((error: unknown) => (troubleOf(error) === "slow" ? TOO_SLOW : Promise.reject(error)));
    const name = displayName(partition);
    if ("reason" in verdict) plans.push({ name, drop: false, reason: verdict.reason });
    else if (verdict.rows.size === 0 && !partition.mayGoEmpty)
      plans.push({ name, drop: false, reason: STRADDLES });
    else
      plans.push({
        name,
        drop: true,
        rows: sum([...verdict.rows.values()]),
        estimated: verdict.isEstimate === true,
      });
  }
  return plans;
}
