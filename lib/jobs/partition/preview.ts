import { sum } from "../../core/lists.ts";
import type { PartitionPlan } from "../../core/results.ts";
import { displayName } from "../../postgres/catalog/catalog.ts";
import type { Database } from "../../postgres/client/database.ts";
import { troubleOf } from "../../postgres/client/errors.ts";
import type { Rule } from "../../rule/rule.ts";
import type { DuePartitions } from "./due.ts";
import type { Verdict } from "./verdict.ts";
import { SLOW_MS, STRADDLES, testPartition } from "./verdict.ts";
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
          .transaction((tx) => testPartition(tx, rule, now, due.partitioning, partition), {
            statementTimeoutMs: SLOW_MS,
          })
          .catch((error: unknown) =>
            troubleOf(error) === "slow"
              ? { reason: "its rows cannot be tested quickly" }
              : Promise.reject(error),
          );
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
