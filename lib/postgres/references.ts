import { type SQL, sql } from "drizzle-orm";
import type { Cohort } from "./cohort.ts";
import type { Transaction } from "./database.ts";
import { lockWanted } from "./lock.ts";
import { groupsOf, isExpired, isInGroup, isPending } from "./predicate.ts";
import { type Address, addressOf, type Row, type Seed, seeded, seedOf, without } from "./rows.ts";
import type { ExternalStep, Rule } from "./rule.ts";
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
  return sql`select distinct _root, ${step.container} as container, _name collate "C" as name
    from ${seeded(table, seed)} ${join ? sql`join ${aliased(join.table, join.alias)} on ${join.on}` : sql``}
    ${namesOf(step)}
    where _name <> '' and ${step.container} <> ''`;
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
  step: ExternalStep,
  going: Row[],
  resources: Resource[],
): Promise<{ spared: Set<string>; undecided: Set<string> }> {
  const { table } = cohort.rule;
  const { join } = step;
  const names = texts(resources.map(({ name }) => name));
  const groups = groupsOf(cohort);
  const isFinished = all([isInGroup(cohort), isExpired(cohort), sql`not ${isPending(cohort)}`]);

  const namers = await tx.rows<Resource & Address>(sql`
    select distinct on (_wanted._container, _wanted._id)
      _wanted._container as container, _wanted._id as name, ${addressOf(join?.alias ?? table.name)}
    from ${join ? sql`${aliased(join.table, join.alias)} left join ${aliased(table)} on ${join.on}` : aliased(table)}
    ${namesOf(step)}
    join unnest(${texts(resources.map(({ container }) => container))}, ${names}) as _wanted (_container, _id)
      on ${step.folders ? sql`_name <> '' and (starts_with(_name, _id) or starts_with(_id, _name))` : sql`_name = _id`}
    where ${all([
      step.folders ? undefined : byIndex(step, names),
      sql`coalesce(${step.container} = _container, true)`,
      sql`not exists (select from ${seedOf(going).relation}
        where _tid = ${column(table.name, "ctid")} and _oid = ${column(table.name, "tableoid")})`,
      sql`not (${column(table.name, "ctid")} is not null
        and exists (select ${groups ? sql`from ${groups}` : sql``} where ${isFinished}))`,
    ])}`);
  if (namers.length === 0) return { spared: new Set(), undecided: new Set() };

  const wanted = sql`select _root, _oid, _tid from ${seedOf(namers).relation}`;
  const spared = new Set(
    (await without(tx, namers, lockWanted(join?.table ?? table, "share", wanted))).map(resourceId),
  );
  return { spared, undecided: new Set(namers.map(resourceId).filter((id) => !spared.has(id))) };
}

/** The same test in a form that an index on the column can serve. */
function byIndex({ names: [first, ...others] }: ExternalStep, wanted: SQL): SQL | undefined {
  if (first?.column && others.length === 0) {
    return sql`${first.value} in (select ${cast(sql`_each`, first.column.type)} from unnest(${wanted}) as _each)`;
  }
  return first && any([first, ...others].map(({ value }) => sql`${value}::text = any(${wanted})`));
}
