import { sql } from "drizzle-orm";
import type { Warning } from "../policy/types.ts";
import { displayName } from "../postgres/catalog/catalog.ts";
import type { Transaction } from "../postgres/client/database.ts";
import { texts } from "../postgres/sql.ts";
import { deletedTables, pathOfDelete, type Rule } from "../rule/rule.ts";
import { openRaces } from "./protections.ts";
import { misreadEpochs } from "./times.ts";

/** The warnings that are about losing data. `plan` and `run` repeat them. */
export async function lossWarnings(tx: Transaction, rule: Rule): Promise<Warning[]> {
  return [
    ...rule.warnings,
    ...openRaces(rule),
    ...(await deleteTriggers(tx, rule)),
    ...(await misreadEpochs(tx, rule)),

    ...rule.steps.flatMap(({ warnings = [], path = [] }) => warnings.map((message) => ({ path, message }))),
    ...largeObjects(rule),
  ];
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
  const tables = deletedTables(rule).filter(({ firesOnDelete }) => firesOnDelete);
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
    message: `${kind} "${name}" fires on a delete from ${on}. A run counts what it does, but plan cannot show that.`,
    alike: {
      subject: `${name} on ${on}`,
      summary:
        "triggers or rules fire on these deletes. A run counts what they do, but plan cannot show that",
    },
  }));
}
