import { sql } from "drizzle-orm";
import type { Problem } from "../core/errors.ts";
import { groupBy } from "../core/lists.ts";
import { unownedPartitions } from "../jobs/partition/check.ts";
import type { PolicyFile } from "../policy/types.ts";
import { NO_COUNTS } from "../postgres/account.ts";
import type { Table } from "../postgres/catalog/catalog.ts";
import type { Transaction } from "../postgres/client/database.ts";
import { texts } from "../postgres/sql.ts";
import { deletes, restricts } from "../rule/family/links.ts";
import { methodOf } from "../rule/method.ts";
import { isDatabaseStep, type Rule, wholeRule } from "../rule/rule.ts";
import { MOST_SPELT_OUT } from "./warning.ts";

/** With `onlyReading`, what `plan` lacks. */
export async function missingPrivileges(
  tx: Transaction,
  file: PolicyFile,
  rule: Rule,
  onlyReading = false,
): Promise<Problem[]> {
  const needs = (rule.orphans ? [] : methodOf(wholeRule(rule)).needs).filter(
    ({ privilege }) => !onlyReading || privilege === "SELECT",
  );
  const lacking = tx.rows<Missing>(sql`
    with needs (oid, privilege) as (
      select distinct oid::oid, privilege
      from unnest(${texts(needs.map(({ table }) => table.oid))}, ${texts(needs.map(({ privilege }) => privilege))})
        as needs (oid, privilege)
    ), missing (kind, object, privilege) as (
      select 'TABLE', format('%s.%I', relnamespace::regnamespace, relname), privilege
      from needs join pg_class using (oid)
      where not case when privilege in ('INSERT', 'UPDATE') then has_any_column_privilege(oid, privilege)
        else has_table_privilege(oid, privilege) end
      union
      select 'SCHEMA', relnamespace::regnamespace::text, 'USAGE'
      from needs join pg_class using (oid)
      where not has_schema_privilege(relnamespace, 'USAGE')
    )
    select string_agg(privilege, ', ' order by privilege) as privileges, kind, object, quote_ident(current_user) as role
    from missing group by kind, object order by kind, object`);

  const [missing, uncounted, unpublished, unowned] = await Promise.all([
    lacking,
    onlyReading ? [] : tx.rows(sql`select where not current_setting('track_counts')::boolean`),
    unpublishable(tx, rule),
    onlyReading ? [] : unownedPartitions(tx, rule),
  ]);
  const denied = [...groupBy(missing, ({ privileges, kind }) => privileges + kind).values()].flatMap(
    (same) => (same.length > MOST_SPELT_OUT ? denialOf(same) : same.flatMap((one) => denialOf([one]))),
  );
  return [...denied, ...uncounted.map(() => NO_COUNTS), ...unpublished, ...unowned].map((problem) => ({
    ...file.locate(["policies", rule.policy.name, "table"]),
    severity: "error",
    policy: rule.policy.name,
    ...problem,
  }));
}

interface Missing {
  privileges: string;
  kind: "TABLE" | "SCHEMA";
  object: string;
  role: string;
}

/** One problem for objects that lack the same privileges. */
function denialOf(same: Missing[]): Pick<Problem, "message" | "remedy">[] {
  const objects = same.map(({ object }) => object);
  return same.slice(0, 1).map(({ privileges, kind, object, role }) => ({
    message:
      `role ${role} lacks ${privileges} on ${same.length > 1 ? `${same.length} ${kind.toLowerCase()}s` : `${kind.toLowerCase()} ${object}`}` +
      `${privileges.includes("UPDATE") ? " (locking a row takes UPDATE)" : ""}.`,
    remedy: `GRANT ${privileges} ON ${kind} ${objects.join(", ")} TO ${role};`,
  }));
}

type Write = [table: Table, event: "delete" | "update"];

function writesOf({ steps }: Rule): Write[] {
  return steps.filter(isDatabaseStep).flatMap(({ role, family, action }): Write[] => {
    if (!family) return [];
    const reached = family.links
      .filter((link) => !restricts(link))
      .map((link): Write => [link.child, deletes(link) ? "delete" : "update"]);
    return action.related ? reached : [[family.root, role === "remove" ? "delete" : "update"], ...reached];
  });
}

/** PostgreSQL refuses to change the rows of a published table that has no replica identity. */
async function unpublishable(tx: Transaction, rule: Rule): Promise<{ message: string; remedy: string }[]> {
  const writes = writesOf(rule).flatMap(([{ oid, descendants }, event]) =>
    [oid, ...descendants].map((each) => ({ oid: each, event })),
  );
  const found = await tx.rows<{ table: string; publication: string; event: string }>(sql`
    select distinct on (c.oid) c.oid::regclass::text as table, pubname as publication, event
    from unnest(${texts(writes.map(({ oid }) => oid))}::oid[], ${texts(writes.map(({ event }) => event))})
      as writes (oid, event)
    join pg_class c using (oid)
    join pg_publication p on case event when 'delete' then pubdelete else pubupdate end
    where c.relkind = 'r' and c.relreplident <> 'f'
      and not exists (
        select from pg_index
        where indrelid = c.oid and case c.relreplident when 'd' then indisprimary when 'i' then indisreplident end)
      and exists (
        select from pg_get_publication_tables(pubname::text) as published
        where published.relid = c.oid or published.relid in (select pg_partition_ancestors(c.oid)))`);
  return found.map(({ table, publication, event }) => ({
    message:
      `${table} is in publication "${publication}" and has no replica identity, ` +
      `so PostgreSQL refuses to ${event} its rows. Give it a primary key, or:`,
    remedy: `ALTER TABLE ${table} REPLICA IDENTITY FULL;`,
  }));
}
