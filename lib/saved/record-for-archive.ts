import { sql } from "drizzle-orm";
import { RetentionError } from "../core/errors.ts";
import type { Change, Undo } from "../postgres/change.ts";
import type { Transaction } from "../postgres/client/database.ts";
import { list, qualified } from "../postgres/sql.ts";
import type { RunPolicyId } from "../state/types.ts";
import { undoFor } from "./records.ts";

/** Keeps what a policy's batches delete until it is in a file. `forgetRule` has the policy read again. */
export function archiveFor(id: RunPolicyId, forgetRule: () => void): Undo {
  return async (tx, recordings) => {
    const deletions = recordings.filter(({ change }) => change.kind === "delete");
    const layouts = await layoutsOf(
      tx,
      deletions.map(({ change }) => change),
    );
    const described = deletions.map(({ change, rows }, index) => {
      const { columns = [], types = [], day = "" } = layouts[index] ?? {};
      // The rule is read only every few seconds, and a column that it does not know would be lost.
      if (JSON.stringify(columns) !== JSON.stringify(change.columns)) {
        forgetRule();
        throw new RetentionError("transient", `The columns of "${change.table}" changed during the run.`);
      }
      return { change: { ...change, root: undefined, archive: { types, day } }, rows };
    });
    return undoFor(id, null)(tx, described);
  };
}

interface Layout {
  columns: string[];
  types: string[];
  day: string;
}

/** The tables as they are now, and will be until the transaction ends. */
export async function layoutsOf(tx: Transaction, changes: Change[]): Promise<Layout[]> {
  const tables = changes.map(({ schema, table }) => sql`only ${qualified({ schema, name: table })}`);
  const locking = tx.affect(sql`lock table ${list(tables)} in access share mode`);
  const reading = tx.rows<Layout>(sql`
    with recursive columns as (
      select n, attnum, attname, atttypid as type
      from json_array_elements(${JSON.stringify(changes)}::text::json) with ordinality as each (change, n)
      join pg_attribute on attrelid = format('%I.%I', change ->> 'schema', change ->> 'table')::regclass
      where attnum > 0 and not attisdropped
      union all
      select n, attnum, attname, typbasetype from columns join pg_type on oid = type where typtype = 'd'
    )
    select json_agg(attname order by attnum) as columns, current_date::text as day,
      json_agg(case when typnamespace = 'pg_catalog'::regnamespace then typname else 'text' end order by attnum) as types
    from columns join pg_type on oid = type where typtype <> 'd'
    group by n order by n`);
  return (await Promise.all([locking, reading]))[1];
}
