import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import type { Table, TableName } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { all, column, constant, texts } from "../../postgres/sql.ts";
import type { Rule } from "../../rule/rule.ts";
import type { Partitioning } from "../../rule/timing.ts";
/** A leaf of the policy's table. */
export interface Partition extends TableName {
  /** The table that it is attached to. */
  parent: Pick<TableName, "schema" | "name">;
  /** As ATTACH PARTITION takes it. */
  bound: string;
  /** The range of the time column, as text. Null stands for no end. Absent from a default partition. */
  range?: { from: string | null; to: string | null };
  pages: number;
  isOwned: boolean;
  /** Why a drop would not do all that deleting its rows does. */
  hindrance: string | null;
  /** A view, a key, a sequence or the like would go with it, so that it stays even when it is empty. */
  hasDependents: boolean;
}

const RANGE = /^FOR VALUES FROM \('?(.*?)'?\) TO \('?(.*?)'?\)$/;

/** All the leaves, or just one. It takes no lock on any. */
export async function readPartitions(
  tx: Transaction,
  table: Table,
  { column }: Partitioning,
  oid?: string,
): Promise<Partition[]> {
  const found = await tx.rows<Partition & { ranged: string | null }>(sql`
    with recursive chain (leaf, oid) as (
      select oid, oid from pg_class where oid = any(${texts(oid ? [oid] : table.descendants)}::oid[]) and relkind = 'r'
      union all select leaf, inhparent from chain join pg_inherits on inhrelid = chain.oid and not inhdetachpending
    ), chains as (
      select leaf, array_agg(oid) as oids from chain group by leaf having ${table.oid}::text::oid = any(array_agg(oid))
    )
    select c.oid::text, n.nspname as schema, c.relname as name, pg_table_is_visible(c.oid) as visible,
      json_build_object('schema', pn.nspname, 'name', p.relname) as parent,
      pg_get_expr(c.relpartbound, 0) as bound, c.relpages as pages,
      pg_has_role(c.relowner, 'USAGE') and pg_has_role(p.relowner, 'USAGE') as "isOwned",
      (select pg_get_expr(member.relpartbound, 0)
        from unnest(oids) with ordinality as level (oid, height)
        join pg_class member using (oid) join pg_inherits on inhrelid = level.oid
        join pg_partitioned_table on partrelid = inhparent and partstrat = 'r' and partnatts = 1
        join pg_attribute on attrelid = partrelid and attnum = partattrs[0] and attname = ${column.name}
        order by height limit 1) as ranged,
      case
        when exists (select from pg_constraint where confrelid = any(oids)) then 'a foreign key refers to its rows'
        when exists (select from pg_trigger where tgrelid = any(oids) and not tgisinternal and tgenabled <> 'D' and tgtype & 8 <> 0)
          or exists (select from pg_rewrite where ev_class = any(oids) and ev_type = '4') then 'a trigger or rule fires on a delete'
        when exists (select from pg_publication where puballtables)
          or exists (select from pg_depend where classid::regclass::text in ('pg_publication_rel', 'pg_publication_namespace')
            and refclassid in (c.tableoid, n.tableoid) and refobjid = any(oids || array(select relnamespace from pg_class where oid = any(oids))))
          then 'it is in a publication, and subscribers would not see a drop'
      end as hindrance,
      exists (
        select from pg_depend d left join pg_constraint k on classid = k.tableoid and k.oid = objid
        where refclassid in (c.tableoid, 'pg_type'::regclass) and refobjid in (c.oid, c.reltype) and deptype = 'n'
          and (k.oid is null or (k.conrelid <> c.oid and k.conparentid = 0))
          and not exists (select from pg_depend own where (own.classid, own.objid, own.refobjid) = (d.classid, d.objid, c.oid) and own.deptype in ('a', 'i'))
      ) or exists (
        select from pg_depend join pg_class owned on classid = owned.tableoid and owned.oid = objid
        where refclassid = c.tableoid and refobjid = c.oid and deptype = 'a' and owned.relkind = 'S'
      ) as "hasDependents"
    from chains join pg_class c on c.oid = leaf join pg_namespace n on n.oid = c.relnamespace
    join pg_class p on p.oid = oids[2] join pg_namespace pn on pn.oid = p.relnamespace
    order by c.relname`);
  return found.map(({ ranged, ...partition }) => {
    const [, from, to] = (partition.bound !== "DEFAULT" && RANGE.exec(ranged ?? "")) || [];
    if (from === undefined || to === undefined) return partition;
    return {
      ...partition,
      range: { from: from === "MINVALUE" ? null : from, to: to === "MAXVALUE" ? null : to },
    };
  });
}

/** The range as a condition on `value`, from which the planner knows to read no other partition. */
export const isInRange = (value: SQL, { column }: Partitioning, { range }: Partition): SQL =>
  all([
    range?.from ? sql`${value} >= ${constant(range.from, column.type)}` : undefined,
    range?.to ? sql`${value} < ${constant(range.to, column.type)}` : undefined,
  ]);

export const isIn = ({ table }: Rule, partitioning: Partitioning, partition: Partition): SQL =>
  all([
    isInRange(partitioning.value, partitioning, partition),
    sql`${column(table.name, "tableoid")} = ${constant(partition.oid, "oid")}`,
  ]);
