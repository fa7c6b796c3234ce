import { type SQL, sql } from "drizzle-orm";
import type { Cohort } from "./cohort.ts";
import type { Transaction } from "./database.ts";
import { lockWanted } from "./lock.ts";
import { groupsOf, isExpired, isInGroup, isKept, isPending } from "./predicate.ts";
import { type Address, addressOf, isAt, type Row, type Seed, seeded, seedOf, without } from "./rows.ts";
import { type ExternalStep, isExternalStep, type Rule } from "./rule.ts";
import { aliased, all, any, cast, column, list, texts } from "./sql.ts";

/** Something outside the database: a collection, a face in one, or an object or folder in a bucket. */
export interface Resource {
  container: string;
  name: string;
}

export const resourceId = ({ container, name }: Resource): string => JSON.stringify([container, name]);

const namesOf = (step: ExternalStep): SQL =>
  sql`cross join lateral (values ${list(step.names.map(({ value }) => sql`(${value}::text)`))}) as _names (_name)`;

/** What the seed's rows name. A null or empty reference names nothing. */
export function referencesQuery({ table }: Rule, step: ExternalStep, seed: Seed): SQL {
  const { join } = step;
  return sql`select distinct _seed._root, ${step.container} as container, _names._name collate "C" as name
    from ${seeded(table, seed)} ${join ? sql`join ${aliased(join.table, join.alias)} on ${join.on}` : sql``}
    ${namesOf(step)}
    where _names._name <> '' and ${step.container} <> ''`;
}

export async function readReferences<T extends Row>(
  tx: Transaction,
  rule: Rule,
  step: ExternalStep,
  rows: T[],
): Promise<(Resource & { row: T })[]> {
  const found = await tx.rows<Resource & { _root: number }>(
    sql`${referencesQuery(rule, step, seedOf(rows))} order by 1, 2, 3`,
  );
  return found.flatMap(({ _root, container, name }) => {
    const row = rows[_root - 1];
    return row ? [{ row, container, name }] : [];
  });
}

/**
 * Which of the resources a row other than `going` still names. One such row is share-locked for each, or
 * else two batches could each spare it for the other's sake; where that row is locked, it is `undecided`.
 */
export async function findShared(
  tx: Transaction,
  cohort: Cohort,
  own: ExternalStep,
  going: Row[],
  resources: Resource[],
): Promise<{ spared: Set<string>; undecided: Set<string> }> {
  const { table, steps } = cohort.rule;
  const step = {
    ...own,
    names: steps.filter(isExternalStep).flatMap((other) => (isAlike(own, other) ? other.names : [])),
  };
  const { join } = step;
  const names = texts(resources.map(({ name }) => name));
  const [theirs, ours] = [sql`_names._name`, sql`_wanted._name`];
  const overlaps = sql`${theirs} <> '' and (starts_with(${theirs}, ${ours}) or starts_with(${ours}, ${theirs}))`;

  const namers = await tx.rows<Resource & Address>(sql`
    select distinct on (1, 2) _wanted._container as container, ${ours} as name, ${addressOf(join?.alias ?? table.name)}
    from ${join ? sql`${aliased(join.table, join.alias)} left join ${aliased(table)} on ${join.on}` : aliased(table)}
    ${namesOf(step)}
    join unnest(${texts(resources.map(({ container }) => container))}, ${names}) as _wanted (_container, _name)
      on ${step.folders ? overlaps : sql`${theirs} = ${ours}`}
    where ${all([
      step.folders ? undefined : byIndex(step, names),
      sql`coalesce(${step.container} = _wanted._container, true)`,
      sql`not exists (select from ${seedOf(going).relation} where ${isAt(table.name, "_seed")})`,
      sql`not (${column(table.name, "ctid")} is not null and ${isFinished(cohort)})`,
    ])}`);
  if (namers.length === 0) return { spared: new Set(), undecided: new Set() };

  const wanted = sql`select _root, _oid, _tid from ${seedOf(namers).relation}`;
  const spared = new Set(
    (await without(tx, namers, lockWanted(join?.table ?? table, "share", wanted))).map(resourceId),
  );
  return { spared, undecided: new Set(namers.map(resourceId).filter((id) => !spared.has(id))) };
}

/** Two actions on the objects of one bucket, named in one table: either's column can name the other's object. */
const isAlike = (a: ExternalStep, b: ExternalStep): boolean =>
  a === b ||
  ("bucket" in a.action &&
    "bucket" in b.action &&
    a.action.bucket === b.action.bucket &&
    a.folders === b.folders &&
    a.join?.table === b.join?.table);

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

/** The same test in a form that an index on the column can serve. */
function byIndex({ names: [first, ...others] }: ExternalStep, wanted: SQL): SQL | undefined {
  if (first?.column && others.length === 0) {
    return sql`${first.value} in (select ${cast(sql`_each`, first.column.type)} from unnest(${wanted}) as _each)`;
  }
  return first && any([first, ...others].map(({ value }) => sql`${value}::text = any(${wanted})`));
}
