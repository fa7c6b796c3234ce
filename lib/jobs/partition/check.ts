import { sql } from "drizzle-orm";
import type { Warning } from "../../policy/types.ts";
import { displayName } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import type { Rule } from "../../rule/rule.ts";
import { pathOfDelete, removesRows } from "../../rule/rule.ts";
import { partitioningOf } from "../../rule/timing.ts";
import { isSetAside } from "../../saved/aside.ts";
import { readPartitions } from "./catalog.ts";
import { dropsPartitions } from "./due.ts";
import { hindranceOf } from "./verdict.ts";
/** What keeps this role from dropping the rule's partitions. */
export async function unownedPartitions(
  tx: Transaction,
  rule: Rule,
): Promise<{ message: string; remedy?: string }[]> {
  const partitioning = partitioningOf(rule);
  if (!partitioning || !dropsPartitions(rule)) return [];
  const [leaves, [role]] = await Promise.all([
    readPartitions(tx, rule.table, partitioning),
    tx.rows<{ name: string; owner: string | null; mayCreate: boolean | null }>(sql`
      select quote_ident(current_user) as name,
        (select quote_ident(rolname) from pg_roles where oid = relowner and not rolsuper and rolname <> current_user) as owner,
        has_schema_privilege(to_regnamespace('retention')::oid, 'CREATE') as "mayCreate"
      from pg_class where oid = ${rule.table.oid}::text::oid`),
  ]);
  const [first, ...others] = leaves.filter(({ isOwned, range }) => range && !isOwned);
  const unowned = first && {
    message:
      `only their owner can detach and drop partitions, and role ${role?.name} does not own both "${displayName(rule.table)}" ` +
      `and "${displayName(first)}"${others.length > 0 ? ` (nor ${others.length} more)` : ""}. ` +
      "Give them to a role that it is a member of.",
    // Membership of a superuser's role would give far more than this needs.
    remedy: role?.owner ? `GRANT ${role.owner} TO ${role.name};` : undefined,
  };
  const nowhere = isSetAside(rule) &&
    role?.mayCreate === false && {
      message: `role ${role.name} cannot set partitions aside in the retention schema.`,
      remedy: `GRANT CREATE ON SCHEMA retention TO ${role.name};`,
    };
  return [unowned || [], nowhere || []].flat();
}

/** Suggests `partitions: drop` where it would help. */
export async function undroppedPartitions(tx: Transaction, rule: Rule): Promise<Warning[]> {
  const partitioning = partitioningOf(rule);
  if (!partitioning || !removesRows(rule) || dropsPartitions(rule) || hindranceOf(rule)) return [];
  const leaves = await readPartitions(tx, rule.table, partitioning);
  if (!leaves.some(({ range, hindrance }) => range && !hindrance)) return [];
  const message =
    `"${displayName(rule.table)}" is partitioned by "${partitioning.column.name}", and its rows are deleted one by one. ` +
    "With delete: { partitions: drop }, a partition in which every row has expired is dropped whole.";
  return [{ path: pathOfDelete(rule), message }];
}
