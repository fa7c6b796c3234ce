import { sql } from "drizzle-orm";
import type { Problem } from "../core/errors.ts";
import type { Transaction } from "../postgres/client/database.ts";
import { pendingOf } from "./migrate.ts";
import { publicationsOfState, subscriberProblem } from "./publications.ts";

/** What keeps the role from recording a run in the retention schema, or from creating that. */
export async function missingStateAccess(tx: Transaction): Promise<Problem[]> {
  const denial = await denialOf(tx);
  const problems = denial ? [grantFor(denial)] : [];
  // Which migrations are pending cannot be told without access to the ledger.
  if (denial?.exists || (await publicationsOfState(tx)).length === 0) return problems;
  const unprepared = await subscriberProblem(tx, await pendingOf(tx));
  return unprepared ? [...problems, unprepared] : problems;
}

interface Denial {
  role: string;
  database: string;
  /** The schema does. */
  exists: boolean;
}

async function denialOf(tx: Transaction): Promise<Denial | undefined> {
  const [denial] = await tx.rows<Denial>(sql`
    select quote_ident(current_user) as role, quote_ident(current_database()) as database, n.oid is not null as exists
    from (select) as once
    left join pg_namespace n on n.nspname = 'retention'
    where case when n.oid is null then not has_database_privilege(current_database(), 'CREATE')
      else not has_schema_privilege(n.oid, 'USAGE') or exists (
        select from pg_class c, unnest(array['SELECT', 'INSERT', 'UPDATE', 'DELETE']) as privilege
        where c.relnamespace = n.oid and c.relkind = 'r' and c.relname !~ '^aside_'
          and not has_table_privilege(c.oid, privilege)) end`);
  return denial;
}

function grantFor({ role, database, exists }: Denial): Problem {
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
  return { severity: "error", ...problem };
}
