import { sql } from "drizzle-orm";
import type { RetentionError } from "../../core/errors.ts";
import { inWords } from "../../core/words.ts";
import type { Database } from "../client/database.ts";
import { autocommit } from "../client/database.ts";
import { DatabaseError, RowFault } from "../client/errors.ts";
import { texts } from "../sql.ts";
import type { Table } from "./catalog.ts";

/** The same error, with the name and the table of the trigger in whose function it arose. One on the `likely` tables comes first. */
export async function namingTrigger(
  database: Database,
  likely: Table[],
  error: RetentionError,
): Promise<RetentionError> {
  if (!(error instanceof DatabaseError) || error.functions.length === 0) return error;
  const oids = texts(likely.flatMap(({ oid, descendants }) => [oid, ...descendants]));
  const found = await autocommit(database, (tx) =>
    tx.rows<{ name: string; table: string; isLikely: boolean }>(sql`
      select tgname as name, tgrelid::regclass::text as table, tgrelid = any(${oids}::oid[]) as "isLikely" from pg_trigger
      where tgenabled <> 'D' and tgparentid = 0 and tgfoid in (select oid from pg_proc where proname = ${error.functions.at(-1)})
      order by 3 desc, 2, 1 limit 3`),
  );
  const named = found
    .filter(({ isLikely }) => isLikely === found[0]?.isLikely)
    .map(({ name, table }) => `"${name}" on ${table}`);
  return named.length > 0
    ? new RowFault(`in trigger ${inWords(named, "or")}, ${error.message}`, error.code)
    : error;
}
