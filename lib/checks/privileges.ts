import { sql } from "drizzle-orm";
import type { Problem } from "../core/errors.ts";
import type { PolicyFile } from "../policy/types.ts";
import { methodOf, wholeRule } from "../postgres/batch/method.ts";
import type { Transaction } from "../postgres/client/database.ts";
import type { Rule } from "../postgres/rule/rule.ts";
import { texts } from "../postgres/sql.ts";
import { unpublishable } from "./replica-identity.ts";

/** With `onlyReading`, what `plan` lacks. */
export async function missingPrivileges(
  tx: Transaction,
  file: PolicyFile,
  rule: Rule,
  onlyReading = false,
): Promise<Problem[]> {
  const needs = methodOf(wholeRule(rule)).needs.filter(
    ({ privilege }) => !onlyReading || privilege === "SELECT",
  );
  const missing = await tx.rows<{ privileges: string; object: string; role: string }>(sql`
    with needs (oid, privilege) as (
      select distinct oid::oid, privilege
      from unnest(${texts(needs.map(({ table }) => table.oid))}, ${texts(needs.map(({ privilege }) => privilege))})
        as needs (oid, privilege)
    ), missing (object, privilege) as (
      select format('TABLE %s.%I', relnamespace::regnamespace, relname), privilege
      from needs join pg_class using (oid)
      where not case when privilege in ('INSERT', 'UPDATE') then has_any_column_privilege(oid, privilege)
        else has_table_privilege(oid, privilege) end
      union
      select format('SCHEMA %s', relnamespace::regnamespace), 'USAGE'
      from needs join pg_class using (oid)
      where not has_schema_privilege(relnamespace, 'USAGE')
    )
    select string_agg(privilege, ', ' order by privilege) as privileges, object, quote_ident(current_user) as role
    from missing group by object order by object`);

  const denied = missing.map(({ privileges, object, role }) => ({
    message:
      `role ${role} lacks ${privileges} on ${object.replace(/^\w+/, (word) => word.toLowerCase())}` +
      `${privileges.includes("UPDATE") ? " (locking a row takes UPDATE)" : ""}.`,
    remedy: `GRANT ${privileges} ON ${object} TO ${role};`,
  }));
  return [...denied, ...(await unpublishable(tx, rule))].map((problem) => ({
    ...file.locate(["policies", rule.policy.name, "table"]),
    severity: "error",
    policy: rule.policy.name,
    ...problem,
  }));
}
