import { sql } from "drizzle-orm";
import type { Table } from "../postgres/catalog/catalog.ts";
import type { Transaction } from "../postgres/client/database.ts";
import { deletes, restricts } from "../postgres/family/links.ts";
import type { Rule } from "../postgres/rule/rule.ts";
import { isDatabaseStep } from "../postgres/rule/step.ts";
import { texts } from "../postgres/sql.ts";

type Write = [table: Table, event: "delete" | "update"];

function writesOf({ steps }: Rule): Write[] {
  return steps.filter(isDatabaseStep).flatMap(({ role, cascade }): Write[] => {
    if (!cascade) return [];
    const reached = cascade.links
      .filter((link) => !restricts(link))
      .map((link): Write => [link.child, deletes(link) ? "delete" : "update"]);
    return [[cascade.root, role === "remove" ? "delete" : "update"], ...reached];
  });
}

/** PostgreSQL refuses to change the rows of a published table that has no replica identity. */
export async function unpublishable(
  tx: Transaction,
  rule: Rule,
): Promise<{ message: string; remedy: string }[]> {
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
