import { sql } from "drizzle-orm";
import type { Transaction } from "../postgres/client/database.ts";

/**
 * Secrets Manager can rotate a login by alternating between `app` and `app_clone`, a member of `app`. What the clone
 * has made in our schema is given to `app`, since only then can both use it.
 */
export async function shareWithRotatedUser(tx: Transaction): Promise<void> {
  const changes = await tx.rows<{ statement: string }>(sql`
    select format('alter %s %s owner to %I', owned.type, owned.identity, original.rolname) as statement
    from pg_roles clone
    join pg_roles original on clone.rolname = original.rolname || '_clone' and pg_has_role(original.oid, 'USAGE')
    join pg_shdepend d on d.refobjid = clone.oid and d.deptype = 'o'
      and d.dbid = (select oid from pg_database where datname = current_database())
    join pg_namespace ours on ours.nspname = 'retention'
    cross join pg_identify_object(d.classid, d.objid, 0) as owned
    where clone.rolname = current_user
      and (owned.schema = 'retention' and owned.type in ('table', 'view', 'function')
        or owned.type = 'schema' and d.objid = ours.oid)
      -- What PostgreSQL asks of a new owner. Where that is lacking, the migration must not fail for it.
      and case when ours.nspowner = clone.oid then has_database_privilege(current_database(), 'CREATE')
        else has_schema_privilege(original.oid, ours.oid, 'CREATE') end
    order by owned.type <> 'schema'`);
  for (const { statement } of changes) await tx.affect(sql.raw(statement));
}
