import { type SQL, sql } from "drizzle-orm";
import { refused } from "../core/errors.ts";
import { indexable } from "../core/indexable.ts";
import type { Database } from "../postgres/client/database.ts";
import { autocommit } from "../postgres/client/database.ts";
import { DatabaseError, troubleOf } from "../postgres/client/errors.ts";
import { asTexts, type GroupValues } from "../postgres/rows.ts";
import { aliased, all, cast, column, fragment, list, text } from "../postgres/sql.ts";
import type { Rule } from "./rule.ts";

export interface Group {
  values: GroupValues;
  /** Its rows in the table. */
  size: number;
}

/** Confines a run. */
export interface Scope {
  group?: string;
  tenant?: string;
}

/** A policy without `groupBy` has this one group. */
export const WHOLE_TABLE: Group = { values: [], size: 0 };

export const groupColumns = ({ table, groupBy }: Rule) => groupBy.map(({ name }) => column(table.name, name));

/** For the log and for operators: the bare value where there is just one. */
export function groupLabel(values: GroupValues): string | undefined {
  if (values.length === 0) return undefined;
  return values.length === 1 && typeof values[0] === "string" ? values[0] : JSON.stringify(values);
}

/** The groups in scope, or those of the rows `among` a condition. */
export async function readGroups(
  database: Database,
  rule: Rule,
  scope: Scope,
  among?: SQL,
): Promise<Group[]> {
  const [first] = rule.groupBy;
  if (!first) return [WHOLE_TABLE];

  const columns = groupColumns(rule);
  const tenant = scope.tenant === undefined ? undefined : rule.policy.tenant;
  // Joined laterally, the tenant's query is turned around by the planner, which starts from the tenant.
  const groups = sql`
    select ${asTexts(columns)} as values, count(*) as size
    from ${aliased(rule.table)}${tenant ? sql`, lateral ${fragment(tenant)} as _tenant (_name)` : sql``}
    where ${all([
      among,
      scope.group === undefined ? undefined : sql`${columns[0]} = ${cast(text(scope.group), first.type)}`,
      tenant ? sql`_tenant._name = ${scope.tenant}` : undefined,
    ])}
    group by ${list(columns)}
    order by ${list(columns)}`;

  return autocommit(database, async (tx) => {
    try {
      return await tx.rows<Group>(groups);
    } catch (error) {
      // Planned again without reading a row, so that the server's words can quote nothing but the scope.
      if (troubleOf(error) === "faulty")
        await tx
          .rows(sql`${groups} limit 0`)
          .catch((again: unknown) => Promise.reject(scopeError(again, scope)));
      throw error;
    }
  });
}

function scopeError(error: unknown, { group, tenant }: Scope): unknown {
  const isBadValue =
    error instanceof DatabaseError && error.code?.startsWith("22") && (group ?? tenant) !== undefined;
  if (!isBadValue) return error;
  const given = group === undefined ? "tenant" : tenant === undefined ? "group" : "group or tenant";
  return refused(`the ${given} asked for cannot exist: ${error.verbatim()}`, error.code);
}

/** Tells groups apart, in a map and in the guard's budgets, whose index must be able to hold it. */
export function groupId(values: GroupValues): string {
  const id = JSON.stringify(values);
  return indexable(id) === id ? id : JSON.stringify([indexable(values.join(", ") + id)]);
}
