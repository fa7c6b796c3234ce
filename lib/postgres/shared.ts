import { type SQL, sql } from "drizzle-orm";
import { overlaps, towards } from "./cascade.ts";
import type { Cohort } from "./cohort.ts";
import type { Transaction } from "./database.ts";
import { groupsOf, isExpired, isInGroup, isKept, isPending } from "./predicate.ts";
import { ancestors } from "./reach.ts";
import { namesOf, type Resource, resourceId } from "./references.ts";
import { isAt, type Row, type Seed, seedOf } from "./rows.ts";
import type { Mention } from "./rule.ts";
import { aliased, all, column, qualified, texts } from "./sql.ts";

/* Which outside things a surviving row still names, by any mention in the file and in any spelling. */

/** `named`: by its own name. `inside`: it lies in a surviving row's folder. `undecided`: that row is locked. */
export type Sharing = "named" | "inside" | "undecided";

/** By `resourceId`, for those of `wanted` that a row other than `going` names. */
export async function findShared(
  tx: Transaction,
  cohort: Cohort,
  store: string,
  going: Row[],
  wanted: Resource[],
): Promise<Map<string, Sharing>> {
  const shared = new Map<string, Sharing>();
  for (const mention of cohort.rule.mentions.filter((each) => each.store === store)) {
    const spelt = wanted.map((resource) => ({ resource, spellings: spellingsOf(mention, resource) }));
    const distinct = new Map(
      spelt.flatMap(({ spellings }) => spellings.map((each) => [resourceId(each), each])),
    );
    const found = await tx.rows<Resource & { locked: boolean }>(
      survivorsQuery(cohort, mention, seedOf(going), [...distinct.values()]),
    );
    const isLocked = new Map(found.map((each) => [resourceId(each), each.locked]));
    for (const { resource, spellings } of spelt) {
      const [id, locks] = [resourceId(resource), spellings.map((each) => isLocked.get(resourceId(each)))];
      if (locks.includes(true) && shared.get(id) !== "inside")
        shared.set(id, mention.folders ? "inside" : "named");
      else if (locks.includes(false) && !shared.has(id)) shared.set(id, "undecided");
    }
  }
  return shared;
}

/** Every value by which the mention would name the resource. A folder names all that lies in it. */
function spellingsOf({ folders, scheme }: Mention, { container, name }: Resource): Resource[] {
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
export function survivorsQuery(cohort: Cohort, mention: Mention, going: Seed, wanted: Resource[]): SQL {
  const { rule, steps } = cohort;
  const { table, join, other } = mention;
  const [holder, alias] = join ? [join.table, join.alias] : [table, table.name];
  const names = wanted.map(({ name }) => name);
  const namers = sql`select row_number() over () as _id, _wanted.*,
      ${column(alias, "tableoid")} as _oid, ${column(alias, "ctid")} as _tid,
      ${column(table.name, "tableoid")} as _owner_oid, ${column(table.name, "ctid")} as _owner_tid
    from ${join ? sql`${aliased(holder, alias)} left join ${aliased(table)} on ${join.on}` : aliased(table)}
    ${namesOf(mention)}
    join unnest(${texts(wanted.map(({ container }) => container))}, ${texts(names)}) as _wanted (_container, _name)
      on _names._name = _wanted._name
    where ${all([byIndex(mention, names), sql`coalesce(${mention.container} = _wanted._container, true)`])}`;

  const owners = sql`(select _namers._owner_oid as _oid, _namers._owner_tid as _tid) as _owner`;
  const deletes = steps.some(({ action }) => action.kind === "delete");
  const links = deletes ? towards(rule.cascade, [holder]) : [];
  const survives = all([
    other
      ? undefined
      : sql`not exists (select from ${going.relation} where (_seed._oid, _seed._tid) = (_owner_oid, _owner_tid))`,
    links.length > 0 || (deletes && overlaps(holder, rule.table))
      ? sql`not exists (select from _deleted where _deleted._id = _namers._id)`
      : undefined,
    sql`not exists (select from ${owners} join ${aliased(table)} on ${isAt(table.name, "_owner")}
      where ${other?.stamped ?? isFinished(cohort)})`,
  ]);
  const lock = sql`exists (select from ${qualified(holder)} as _row where ${isAt("_row", "_survivor")} for share skip locked)`;
  return sql`with recursive _namers as materialized (${namers}),
      ${ancestors(links, sql`select _id, _oid, _tid from _namers`)},
      _deleted as (select _id from _above join ${going.relation} using (_oid, _tid)),
      _survivor as materialized (select distinct on (_container, _name) * from _namers where ${survives})
    select _container as container, _name as name, ${holder.lockable && wanted.length > 0 ? lock : sql`true`} as locked
    from _survivor`;
}

/** The policy is through with the row, which names its resources only because nothing cleared them. */
function isFinished(cohort: Cohort): SQL {
  const stamps = cohort.steps.some(
    ({ action }) =>
      action.kind === "set" &&
      !action.related &&
      Object.values(action.values).some(({ kind }) => kind === "now"),
  );
  // A stamp says that it was purged. Any other value could be a live row's, so that row must have expired too.
  const groups = groupsOf(cohort);
  const isOver = stamps
    ? sql`not ${isKept(cohort)}`
    : sql`exists (select ${groups ? sql`from ${groups}` : sql``} where ${all([isInGroup(cohort), isExpired(cohort)])})`;
  return sql`not ${isPending(cohort)} and ${isOver}`;
}

const UUID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/;

const isBigint = (name: string): boolean =>
  /^-?\d+$/.test(name) && BigInt.asIntN(64, BigInt(name)) === BigInt(name);

/** The same test in a form that an index on the column or the expression can serve. */
function byIndex({ value, type }: Mention, names: string[]): SQL | undefined {
  if (type === "text" || type === "varchar") return sql`${value} = any(${texts(names)})`;
  if (type === "bpchar") return sql`${value} = any(${texts(names)}::bpchar[])`;
  if (type === "_text") return sql`${value} && ${texts(names)}`;
  if (type === "uuid") return sql`${value} = any(${texts(names.filter((name) => UUID.test(name)))}::uuid[])`;
  return /^int[248]$/.test(type)
    ? sql`${value} = any(${texts(names.filter(isBigint))}::bigint[])`
    : undefined;
}
