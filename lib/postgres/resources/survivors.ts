import { type SQL, sql } from "drizzle-orm";
import type { Claimed } from "../batch/claimed.ts";
import { overlaps, towards } from "../family/links.ts";
import { ancestors } from "../family/reach.ts";
import { isAt, type RowSet } from "../rows.ts";
import { groupsOf, isExpired, isInGroup, isKept, isPending } from "../rule/predicate.ts";
import { type GroupSet, isDatabaseStep, removesRows, stampsIn } from "../rule/rule.ts";
import { aliased, all, any, column, qualified, texts } from "../sql.ts";
import type { ResourceColumn } from "./columns.ts";
import { namesOf, resourceId } from "./references.ts";
import type { Resource } from "./service.ts";

/* Which outside things a surviving row still names, by any column in the file and in any spelling. */

/** `named`: by its own name. `inside`: it lies in a surviving row's folder. `undecided`: that row is locked. */
export type Sharing = "named" | "inside" | "undecided";

/** By `resourceId`, for those of `wanted` that a row other than the claimed ones names. */
export async function findShared(
  { tx, rows }: Claimed,
  groupSet: GroupSet,
  store: string,
  wanted: Resource[],
): Promise<Map<string, Sharing>> {
  const shared = new Map<string, Sharing>();
  for (const source of groupSet.rule.resourceColumns.filter((each) => each.store === store)) {
    const spelt = wanted.map((resource) => ({ resource, spellings: spellingsOf(source, resource) }));
    const distinct = new Map(
      spelt.flatMap(({ spellings }) => spellings.map((each) => [resourceId(each), each])),
    );
    const found = await tx.rows<Resource & { locked: boolean }>(
      survivorsQuery(groupSet, source, rows, [...distinct.values()]),
    );
    const isLocked = new Map(found.map((each) => [resourceId(each), each.locked]));
    for (const { resource, spellings } of spelt) {
      const [id, locks] = [resourceId(resource), spellings.map((each) => isLocked.get(resourceId(each)))];
      if (locks.includes(true) && shared.get(id) !== "inside")
        shared.set(id, source.folders ? "inside" : "named");
      else if (locks.includes(false) && !shared.has(id)) shared.set(id, "undecided");
    }
  }
  return shared;
}

/** Every value by which the column would name the resource. A folder names all that lies in it. */
function spellingsOf({ folders, scheme }: ResourceColumn, { container, name }: Resource): Resource[] {
  const around = [...name.matchAll(/\//g)].flatMap(({ index }) => [
    name.slice(0, index),
    name.slice(0, index + 1),
  ]);
  const bare = (folders ? around : [name]).filter((each) => each !== "");
  return [...bare, ...(scheme ? bare.map((each) => scheme + each) : [])].map((each) => ({
    container,
    name: each,
  }));
}

/**
 * One surviving row for each spelling that has any. It is share-locked, or else two batches could each spare a
 * thing for the other's sake. The policy's own SQL is tested apart from the join, with only its table in scope.
 */
export function survivorsQuery(
  groupSet: GroupSet,
  source: ResourceColumn,
  claimed: RowSet,
  wanted: Resource[],
): SQL {
  const { rule } = groupSet;
  const { table, join, other } = source;
  const [holder, alias] = join ? [join.table, join.alias] : [table, table.name];
  const names = wanted.map(({ name }) => name);
  const naming = sql`select row_number() over () as _id, _wanted.*,
      ${column(alias, "tableoid")} as _oid, ${column(alias, "ctid")} as _tid,
      ${column(table.name, "tableoid")} as _owner_oid, ${column(table.name, "ctid")} as _owner_tid
    from ${join ? sql`${aliased(holder, alias)} left join ${aliased(table)} on ${join.on}` : aliased(table)}
    ${namesOf(source)}
    join unnest(${texts(wanted.map(({ container }) => container))}, ${texts(names)}) as _wanted (_container, _name)
      on _names._name = _wanted._name
    where ${all([byIndex(source, names), sql`coalesce(${source.container} = _wanted._container, true)`])}`;

  /** The policy's own SQL, for the row of its table that lies at this address. */
  const ofRow = (oid: SQL, tid: SQL, condition: SQL): SQL =>
    sql`exists (select from (select _naming.${oid} as _oid, _naming.${tid} as _tid) as _at
      join ${aliased(rule.table)} on ${isAt(rule.table.name, "_at")} where ${condition})`;
  const deletes = removesRows(groupSet);
  const links = deletes ? towards(rule.cascade, [holder]) : [];
  const isDone = [
    links.length > 0 || (deletes && overlaps(holder, rule.table))
      ? sql`exists (select from _deleted where _deleted._id = _naming._id)`
      : undefined,
    other?.needsOwner ? sql`_owner_tid is null` : undefined,
    other
      ? undefined
      : sql`exists (select from ${claimed.relation} where (_batch._oid, _batch._tid) = (_owner_oid, _owner_tid))`,
    other ? undefined : ofRow(sql`_owner_oid`, sql`_owner_tid`, isFinished(groupSet)),
  ];
  const mayBeKept = join && rule.keep.length > 0 && overlaps(holder, rule.table);
  const survives = any([
    all(isDone.map((condition) => condition && sql`not (${condition})`)),
    ...(mayBeKept ? [ofRow(sql`_oid`, sql`_tid`, isKept(groupSet))] : []),
  ]);
  const lock = sql`exists (select from ${qualified(holder)} as _row where ${isAt("_row", "_survivor")} for share skip locked)`;
  return sql`with recursive _naming as materialized (${naming}),
      ${ancestors(links, sql`select _id, _oid, _tid from _naming`)},
      _deleted as (select _id from _above join ${claimed.relation} using (_oid, _tid)),
      _survivor as materialized (select distinct on (_container, _name) * from _naming where ${survives})
    select _container as container, _name as name, ${holder.lockable && wanted.length > 0 ? lock : sql`true`} as locked
    from _survivor`;
}

/** The policy is through with the row, which names its resources only because nothing cleared them. */
function isFinished(groupSet: GroupSet): SQL {
  const stamps = groupSet.steps
    .filter(isDatabaseStep)
    .some(({ related, writes }) => !related && stampsIn(writes).length > 0);
  // A stamp says that it was purged. Any other value could be a live row's, so that row must have expired too.
  const groups = groupsOf(groupSet);
  const isOver = stamps
    ? sql`not ${isKept(groupSet)}`
    : sql`exists (select ${groups ? sql`from ${groups}` : sql``} where ${all([isInGroup(groupSet), isExpired(groupSet)])})`;
  return sql`not ${isPending(groupSet)} and ${isOver}`;
}

const UUID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/;

const isBigint = (name: string): boolean =>
  /^-?\d+$/.test(name) && BigInt.asIntN(64, BigInt(name)) === BigInt(name);

/** The same test in a form that an index on the column or the expression can serve. */
function byIndex({ value, type }: ResourceColumn, names: string[]): SQL | undefined {
  if (type === "text" || type === "varchar") return sql`${value} = any(${texts(names)})`;
  if (type === "bpchar") return sql`${value} = any(${texts(names)}::bpchar[])`;
  if (type === "_text") return sql`${value} && ${texts(names)}`;
  if (type === "uuid") return sql`${value} = any(${texts(names.filter((name) => UUID.test(name)))}::uuid[])`;
  return /^int[248]$/.test(type)
    ? sql`${value} = any(${texts(names.filter(isBigint))}::bigint[])`
    : undefined;
}
