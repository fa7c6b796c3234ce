import { sql } from "drizzle-orm";
import type { PolicyFile } from "../../policy/types.ts";
import { type Catalog, displayName, overlaps } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { texts } from "../../postgres/sql.ts";
import { bindPolicy } from "../../rule/bind.ts";
import { tableNamed } from "../../rule/binder.ts";
import { deletedTables, pathOfDelete, type Rule } from "../../rule/rule.ts";
import { orphanedResources, readsOwnFamily } from "./families.ts";
import { openRaces, overriddenKeeps } from "./protections.ts";
import { misreadEpochs, zonelessTimes } from "./times.ts";
import type { Warning } from "./warning.ts";

/** The warnings that are about losing data. `plan` and `run` repeat them. */
export async function lossWarnings(tx: Transaction, file: PolicyFile, rule: Rule): Promise<Warning[]> {
  return [
    ...rule.warnings,
    ...openRaces(rule),
    ...overriddenKeeps(rule, await keepersWithinReach(tx, rule.catalog.within(tx), file, rule)),
    ...(await deleteTriggers(tx, rule)),
    ...(await misreadEpochs(tx, rule)),
    ...(await zonelessTimes(tx, rule)),
    ...rule.steps.flatMap(({ warnings = [], path = [] }) => warnings.map((message) => ({ path, message }))),
    ...largeObjects(rule),
    ...(await orphanedResources(rule.catalog.within(tx), file, rule)),
    ...readsOwnFamily(rule),
  ];
}

/** The other policies that keep rows of a table from which this one deletes. */
async function keepersWithinReach(
  tx: Transaction,
  catalog: Catalog,
  file: PolicyFile,
  rule: Rule,
): Promise<Rule[]> {
  const reached = deletedTables(rule);
  const keepers: Rule[] = [];
  for (const policy of reached.length > 0 ? file.policies : []) {
    const theirs =
      policy.name !== rule.policy.name && policy.keep.length > 0 && (await tableNamed(catalog, policy.table));
    if (!theirs || !reached.some((table) => overlaps(table, theirs))) continue;
    const bound = await bindPolicy(tx, catalog, file, policy);
    if (bound.rule) keepers.push(bound.rule);
  }
  return keepers;
}

function largeObjects(rule: Rule): Warning[] {
  return deletedTables(rule).flatMap((table) =>
    table.columns
      .filter(({ baseType }) => baseType === "oid")
      .map(({ name }) => ({
        path: pathOfDelete(rule),
        message:
          `if column "${name}" of "${displayName(table)}" names a large object, deleting the row leaves that behind. ` +
          "Run vacuumlo afterwards, or use the trigger lo_manage. Undo covers neither.",
        alike: {
          subject: `${displayName(table)}.${name}`,
          summary: "columns may name large objects, which a delete leaves behind. Run vacuumlo afterwards",
        },
      })),
  );
}

/** The application's triggers and rules that fire on a table from which the policy deletes. */
async function deleteTriggers(tx: Transaction, rule: Rule): Promise<Warning[]> {
  const tables = deletedTables(rule);
  if (tables.length === 0) return [];
  const oids = texts(tables.flatMap(({ oid, descendants }) => [oid, ...descendants]));

  // A partition's copy of its parent's trigger has the same name, and the parent is the older table.
  const found = await tx.rows<{ kind: string; name: string; table: string }>(sql`
    select distinct on (kind, name, coalesce(pg_partition_root(relation), relation))
      kind, name, relation::regclass::text as table
    from (
      select 'trigger', tgname, tgrelid from pg_trigger
      where not tgisinternal and tgenabled in ('O', 'A') and tgtype & 8 <> 0
      union all
      select 'rule', rulename, ev_class from pg_rewrite where ev_enabled in ('O', 'A') and ev_type = '4'
    ) as fired (kind, name, relation)
    where relation = any(${oids}::oid[])
    order by kind, name, coalesce(pg_partition_root(relation), relation), relation`);
  return found.map(({ kind, name, table: on }) => ({
    path: pathOfDelete(rule),
    message: `${kind} "${name}" fires on a delete from ${on}. What it does is not shown by plan, nor undone by restore.`,
    alike: {
      subject: `${name} on ${on}`,
      summary:
        "triggers or rules fire on these deletes. What they do is not shown by plan, nor undone by restore",
    },
  }));
}
