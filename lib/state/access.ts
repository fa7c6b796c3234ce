import { sql } from "drizzle-orm";
import type { Problem } from "../policy/errors.ts";
import type { Store } from "./types.ts";

/** What keeps the role from recording a run in the retention schema, or from creating that. */
export async function missingStateAccess(store: Store): Promise<Problem[]> {
  const [found] = await store.execute<{ role: string; database: string; exists: boolean }>(sql`
    select quote_ident(current_user) as role, quote_ident(current_database()) as database, n.oid is not null as exists
    from (select) as once
    left join pg_namespace n on n.nspname = 'retention'
    where case when n.oid is null then not has_database_privilege(current_database(), 'CREATE')
      else not has_schema_privilege(n.oid, 'USAGE') or exists (
        select from pg_class c, unnest(array['SELECT', 'INSERT', 'UPDATE', 'DELETE']) as privilege
        where c.relnamespace = n.oid and c.relkind = 'r' and not has_table_privilege(c.oid, privilege)) end`);
  if (!found) return [];
  const { role, database, exists } = found;
  const problem = exists
    ? {
        message: `role ${role} cannot write to the retention schema, where runs are recorded.`,
        remedy:
          `GRANT USAGE ON SCHEMA retention TO ${role};\n` +
          `GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA retention TO ${role};`,
      }
    : {
        message: `role ${role} cannot create the retention schema, where runs are recorded. Run migrate as another role, or:`,
        remedy: `GRANT CREATE ON DATABASE ${database} TO ${role};`,
      };
  return [{ severity: "error", ...problem }];
}
