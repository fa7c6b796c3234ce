import { sql } from "drizzle-orm";
import type { Problem } from "../policy/errors.ts";
import type { PolicyFile } from "../policy/types.ts";
import { directStep } from "./batch.ts";
import { blockingLinks } from "./blocked.ts";
import type { Link } from "./cascade.ts";
import { displayName, type Table } from "./catalog.ts";
import type { Transaction } from "./database.ts";
import { lockedLinks } from "./lock.ts";
import { unpublishable } from "./published.ts";
import { isDatabaseStep, type Need, protections, type Rule } from "./rule.ts";
import { texts } from "./sql.ts";

const reading = (table: Table): Need => ({ table, privilege: "SELECT" });

/** PostgreSQL lets only a role that may update a table lock its rows. */
const locking = (table: Table): Need[] => [reading(table), { table, privilege: "UPDATE" }];

/** What a run needs on the tables that the rule names or reaches. */
export function needsOf(rule: Rule): Need[] {
  const copies = rule.steps.flatMap(({ action, needs }) =>
    action.kind === "copy" && rule.policy.undo ? needs : [],
  );
  return [
    ...(directStep({ rule, steps: rule.steps }) ? [reading(rule.table)] : locking(rule.table)),
    ...protections(rule).flatMap(({ table }) => locking(table)),
    ...blockingLinks(rule).flatMap(({ parent, child }) => [reading(parent), reading(child)]),
    ...[...lockedLinks(rule), ...recordedOverwrites(rule)].flatMap(({ parent, child }) => [
      reading(parent),
      ...locking(child),
    ]),
    ...rule.steps.flatMap(({ needs }) => needs),
    ...copies.map(({ table }) => reading(table)),
  ];
}

const recordedOverwrites = ({ policy, steps }: Rule): Link[] =>
  policy.undo ? steps.filter(isDatabaseStep).flatMap(({ overwrites }) => overwrites?.links ?? []) : [];

/** With `onlyReading`, what `plan` lacks. */
export async function missingPrivileges(
  tx: Transaction,
  file: PolicyFile,
  rule: Rule,
  onlyReading = false,
): Promise<Problem[]> {
  const needs = needsOf(rule).filter(({ privilege }) => !onlyReading || privilege === "SELECT");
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

export function rowSecurityMessage(table: Table): string {
  const advice = table.rowSecurityForced
    ? "It is forced, so it binds the owner too. Connect as a role with BYPASSRLS, or use NO FORCE ROW LEVEL SECURITY."
    : "Connect as the table's owner, or as a role with BYPASSRLS.";
  return `row-level security on "${displayName(table)}" could hide rows from this role, and with them what protects others. ${advice}`;
}
