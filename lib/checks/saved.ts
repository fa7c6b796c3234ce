/* About the rows that undo and the archive keep. */

import { sql } from "drizzle-orm";
import type { Problem } from "../core/errors.ts";
import { namesInFile } from "../jobs/archive/files.ts";
import type { Warning } from "../policy/types.ts";
import { displayName } from "../postgres/catalog/catalog.ts";
import type { Transaction } from "../postgres/client/database.ts";
import { texts } from "../postgres/sql.ts";
import type { Rule } from "../rule/rule.ts";
import { deletedTables, isDatabaseStep, pathOfDelete } from "../rule/rule.ts";

/** PostgreSQL tests a NOT VALID constraint on every insert, so an old row that breaks it cannot come back. */
export async function unrestorableRows(tx: Transaction, rule: Rule): Promise<Warning[]> {
  const oids = (rule.policy.undo ? deletedTables(rule) : []).flatMap(({ oid, descendants }) => [
    oid,
    ...descendants,
  ]);
  if (oids.length === 0) return [];
  const found = await tx.rows<{ name: string; table: string }>(sql`
    select quote_ident(conname) as name, conrelid::regclass::text as table from pg_constraint
    where conrelid = any(${texts(oids)}::oid[]) and not convalidated and coninhcount = 0 order by 2, 1`);
  return found.map(({ name, table }) => ({
    path: ["undo"],
    message: `constraint ${name} of ${table} is NOT VALID. A row that breaks it is saved, but cannot be restored until the constraint is dropped.`,
    remedy: `ALTER TABLE ${table} VALIDATE CONSTRAINT ${name};`,
    alike: {
      subject: `${name} on ${table}`,
      summary: "constraints are NOT VALID, so a row that breaks one cannot be restored",
    },
  }));
}

/** A partition that is set aside keeps the application from dropping the types of its columns. */
export async function typesBoundByAside(tx: Transaction): Promise<Problem[]> {
  const found = await tx.rows<{ table: string; types: string; clauses: string }>(sql`
    select 'retention.' || relname as table, string_agg(distinct format_type(atttypid, null), ', ') as types,
      string_agg(format('ALTER %I TYPE text', attname), ', ' order by attnum) as clauses
    from pg_class c join pg_attribute on attrelid = c.oid and attnum > 0 and not attisdropped join pg_type t on t.oid = atttypid
    where relnamespace = to_regnamespace('retention') and relkind = 'r' and relname ~ '^aside_\\d+$'
      and typnamespace <> 'pg_catalog'::regnamespace
    group by relname order by relname`);
  return found.map(({ table, types, clauses }) => ({
    severity: "warning",
    message: `${table} is a partition that is set aside, and keeps ${types} from being dropped. If a migration must drop that, release it first. Its rows can still be restored:`,
    remedy: `ALTER TABLE ${table} ${clauses};`,
  }));
}

export function renamedInArchive(rule: Rule): Warning[] {
  const archived = deletedTables({
    ...rule,
    steps: rule.steps.filter(isDatabaseStep).filter(({ isArchived }) => isArchived),
  });
  return archived.flatMap((table) => {
    const names = table.columns.map(({ name }) => name);
    return namesInFile(names).flatMap((inFile, index) =>
      inFile === names[index]
        ? []
        : {
            path: pathOfDelete(rule),
            message: `column "${names[index]}" of "${displayName(table)}" is archived as "${inFile}", because the archive's folders take that name.`,
          },
    );
  });
}
