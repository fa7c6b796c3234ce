import { type SQL, sql } from "drizzle-orm";
import { overlaps, type Table } from "../../postgres/catalog/catalog.ts";
import { isAt, type RowSet } from "../../postgres/rows.ts";
import { aliased, all, any, column, lines, qualified, texts } from "../../postgres/sql.ts";
import type { Claimed } from "../claimed.ts";
import { projected } from "../family/graph.ts";
import { deletes, type Link, numbersOf, towards } from "../family/links.ts";
import { ancestors, viaAny } from "../family/reach.ts";
import { cuts } from "../order.ts";
import { groupsOf, isExpired, isInGroup, isKept, isPending } from "../predicate.ts";
import type { Step } from "../rule.ts";
import { type GroupSet, isDatabaseStep, linksOf, removesRows, stampsIn, topOf } from "../rule.ts";
import type { ResourceColumn } from "./columns.ts";
import { isRowOf } from "./records.ts";
import { foldersAround, namesOf, resourceId } from "./references.ts";
import type { Resource } from "./service.ts";
import { bytesOf, mayBeEncoded, readingsOf } from "./urls.ts";

/* Which outside things a surviving row still names, by any column in the file and in any spelling. */

/**
 * `named`: a surviving row names it. `inside`: it lies in such a row's folder. `undecided`: that row is locked.
 * `ours`: only rows that go with the claimed ones name it. What nothing names has none of these.
 */
export type Sharing = "ours" | "undecided" | "named" | "inside";

const STRONGEST_LAST: (Sharing | undefined)[] = ["ours", "undecided", "named", "inside"];

/** By `resourceId`. */
export async function findShared(
  { tx, rows }: Pick<Claimed, "tx" | "rows">,
  groupSet: GroupSet,
  store: string,
  wanted: Resource[],
): Promise<Map<string, Sharing>> {
  const shared = new Map<string, Sharing>();
  const answers = await Promise.all(
    groupSet.rule.resourceColumns
      .filter((each) => each.store === store)
      .map(async (source) => ({
        source,
        found: await tx.rows<Resource & { locked: boolean | null }>(
          survivorsQuery(groupSet, source, rows, wanted),
        ),
      })),
  );
  for (const { source, found } of answers) {
    const sharingOf = (locked: boolean | null): Sharing =>
      locked === null ? "ours" : !locked ? "undecided" : source.folders ? "inside" : "named";
    const bySpelling = new Map(found.map((each) => [resourceId(each), sharingOf(each.locked)]));
    for (const resource of bySpelling.size > 0 ? wanted : []) {
      const id = resourceId(resource);
      for (const sharing of spellingsOf(source, resource).map((each) => bySpelling.get(resourceId(each)))) {
        if (sharing && STRONGEST_LAST.indexOf(sharing) > STRONGEST_LAST.indexOf(shared.get(id)))
          shared.set(id, sharing);
      }
    }
  }
  return shared;
}

/** Every value by which the column would name the resource. A folder names all that lies in it. */
function spellingsOf({ folders, scheme }: ResourceColumn, { container, name }: Resource): Resource[] {
  const around = foldersAround(name).flatMap((folder) => [folder.slice(0, -1), folder]);
  const bare = (folders ? around : [name]).filter((each) => each !== "");
  return [...bare, ...(scheme ? bare.map((each) => scheme + each) : [])].map((each) => ({
    container,
    name: each,
  }));
}

const distinctSpellings = (source: ResourceColumn, wanted: Resource[]): Resource[] => [
  ...new Map(
    wanted.flatMap((each) => spellingsOf(source, each)).map((each) => [resourceId(each), each]),
  ).values(),
];

/** Joins the names in the column's value to `_wanted (_container, _name)`, which has every spelling of `wanted`. */
export function joinWanted(source: ResourceColumn, wanted: Resource[]): SQL {
  const { urls = [] } = source;
  const spellings = distinctSpellings(source, wanted);
  return sql`${namesOf(source)}
    ${urls.length > 0 ? readingsOf(sql`_names._name collate "C"`, urls) : sql``}
    join unnest(${texts(spellings.map(({ container }) => container))}, ${texts(spellings.map((each) => each.name))})
      as _wanted (_container, _name)
      on ${urls.length > 0 ? sql`_readings._bytes = ${bytesOf(sql`_wanted._name`)}` : sql`_names._name = _wanted._name`}`;
}

const isBefore = (step: Step, { stage }: Link): boolean =>
  linksOf({ steps: [step] }).every((link) => link.stage < stage);

/**
 * For a `with recursive`. `_naming`: the rows that name any of `wanted` by this column, each with the row of `table`
 * that it is joined to. `_above`: all that they hang on, by the links that the steps delete along.
 */
export function namingRows(
  groupSet: GroupSet,
  source: ResourceColumn,
  wanted: Resource[],
): { definitions: SQL; holder: Table; links: Link[] } {
  const { table, join } = source;
  const [holder, alias] = join ? [join.table, join.alias] : [table, table.name];
  const names = distinctSpellings(source, wanted).map(({ name }) => name);
  const isOwned = join && all([join.on, join.filter && projected(join.filter, holder, alias)]);
  // Rows that an action is still to detach may stay, so they count as survivors.
  const detaching = groupSet.steps.filter(({ commitsFirst }) => !commitsFirst);
  const deleting = linksOf(groupSet).filter(
    (link) => deletes(link) && !detaching.some((step) => isBefore(step, link) && cuts(step, [link])),
  );
  const links = towards(
    deleting,
    deleting.filter(({ child }) => overlaps(child, holder)),
  );
  const definitions = sql`_naming as materialized (
      select row_number() over () as _id, _wanted.*,
        ${column(alias, "tableoid")} as _oid, ${column(alias, "ctid")} as _tid,
        ${column(table.name, "tableoid")} as _owner_oid, ${column(table.name, "ctid")} as _owner_tid
      from ${join ? sql`${aliased(holder, alias)} left join ${aliased(table)} on ${isOwned}` : aliased(table)}
      ${joinWanted(source, wanted)}
      where ${all([source.isRecord ? isRowOf(holder, alias, names) : byIndex(source, names), sql`coalesce(${source.container} = _wanted._container, true)`])}),
    ${ancestors(links, sql`_naming`)}`;
  return { definitions, holder, links };
}

/**
 * For each spelling that some row has: null where all such rows go, or else whether a surviving one could be
 * share-locked. Without that lock, two batches could each spare a thing for the other's sake. The policy's own SQL is
 * tested apart from the join, with only its table in scope.
 */
export function survivorsQuery(
  groupSet: GroupSet,
  source: ResourceColumn,
  claimed: RowSet,
  wanted: Resource[],
): SQL {
  const { rule } = groupSet;
  const { join, other } = source;
  const { definitions, holder, links } = namingRows(groupSet, source, wanted);
  const own = topOf(rule)?.groupSet ?? groupSet;
  const ofRow = (oid: string, tid: string, condition: SQL): SQL =>
    sql`exists (select from (select ${column("_naming", oid)} as _oid, ${column("_naming", tid)} as _tid) as _at
      join ${aliased(own.rule.table)} on ${isAt(own.rule.table.name, "_at")} where ${condition})`;
  const fromClaimed = [
    ...(removesRows(groupSet) ? [0] : []),
    ...numbersOf(links.filter(({ causes }) => causes.includes(0))),
  ];
  const goes = [
    sql`_id in (select _id from _above join ${claimed.relation} using (_oid, _tid) where ${viaAny("_above", fromClaimed)})`,
    ...(other?.needsOwner ? [sql`_owner_tid is null`] : []),
    ...(other
      ? []
      : [
          sql`((_owner_oid, _owner_tid) in (select _oid, _tid from ${claimed.relation})) is true`,
          ofRow("_owner_oid", "_owner_tid", isFinished(own)),
        ]),
  ];
  const mayBeKept = join && own.rule.keep.length > 0 && overlaps(holder, own.rule.table);
  const survives = any([sql`not ${any(goes)}`, ...(mayBeKept ? [ofRow("_oid", "_tid", isKept(own))] : [])]);
  const lock = sql`exists (select from ${qualified(holder)} as _row where ${isAt("_row", "_first")} for share skip locked)`;
  return sql`with recursive ${definitions},
      _first as materialized (
        select distinct on (_container, _name) *, ${survives} as _survives from _naming order by _container, _name, _survives desc)
    select _container as container, _name as name,
      case when _survives then ${holder.lockable && wanted.length > 0 ? lock : sql`true`} end as locked
    from _first
    ${lines((source.constants ?? []).map((value) => sql`union all select _container, _wanted._name, true from (select) as _once ${joinWanted({ ...source, value }, wanted)}`))}`;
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
function byIndex({ value, type, urls = [] }: ResourceColumn, names: string[]): SQL | undefined {
  if (urls.length > 0 && !/^(uuid|int[248])$/.test(type)) {
    if (type !== "text" && type !== "varchar") return undefined;
    const plain = ["", ...urls].flatMap((url) => names.map((name) => url + name));
    return any([sql`${value} = any(${texts(plain)})`, mayBeEncoded(value)]);
  }
  if (type === "text" || type === "varchar") return sql`${value} = any(${texts(names)})`;
  if (type === "bpchar") return sql`${value} = any(${texts(names)}::bpchar[])`;
  if (type === "_text") return sql`${value} && ${texts(names)}`;
  if (type === "uuid") return sql`${value} = any(${texts(names.filter((name) => UUID.test(name)))}::uuid[])`;
  return /^int[248]$/.test(type)
    ? sql`${value} = any(${texts(names.filter(isBigint))}::bigint[])`
    : undefined;
}
