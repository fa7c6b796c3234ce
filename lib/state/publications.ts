import { sql } from "drizzle-orm";
import type { Problem } from "../core/errors.ts";
import type { Transaction } from "../postgres/client/database.ts";
import type { Migration } from "./migrations/index.ts";

/**
 * The publications that cover all tables, the retention schema, or one of its tables. The last two are read from
 * `pg_depend`, because PostgreSQL 14 has no `pg_publication_namespace`.
 */
export async function publicationsOfState(tx: Transaction): Promise<string[]> {
  const found = await tx.rows<{ name: string }>(sql`
    with ours as (
      select tableoid, oid from pg_namespace where nspname = 'retention'
      union all select tableoid, oid from pg_class where relnamespace = to_regnamespace('retention')
    )
    select p.pubname as name
    from pg_publication p
    where p.puballtables or exists (
      select from pg_depend membership
      join pg_depend member using (classid, objid)
      join ours on (ours.tableoid, ours.oid) = (member.refclassid, member.refobjid)
      where (membership.refclassid, membership.refobjid) = (p.tableoid, p.oid))
    order by 1`);
  return found.map(({ name }) => name);
}

export const REFRESH = "ALTER SUBSCRIPTION <name> REFRESH PUBLICATION;";

/**
 * Logical replication carries rows and no DDL, so a subscriber stops at the first row that its tables cannot take.
 * `goAhead` is how to migrate once the subscribers are ready.
 */
export async function subscriberProblem(
  tx: Transaction,
  [first]: Migration[],
  goAhead = "Run: pg-retention migrate",
): Promise<Problem | undefined> {
  if (!first) return undefined;
  const publications = await publicationsOfState(tx);
  if (publications.length === 0) return undefined;
  const names = publications.map((name) => JSON.stringify(name)).join(" and ");
  return {
    severity: "error",
    message: [
      `The retention schema must be created or upgraded, which would stop the subscribers of publication ${names}. ` +
        "Prepare them first:",
      `  1. On each subscriber, run the SQL from: pg-retention migrate --print --subscriber --from ${first.name}`,
      `  2. ${goAhead}`,
      `  3. On each subscriber, run: ${REFRESH}`,
    ].join("\n"),
  };
}
