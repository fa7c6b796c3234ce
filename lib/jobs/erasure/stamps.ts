import { type SQL, sql } from "drizzle-orm";
import type { Assignment } from "../../actions/set/values.ts";
import type { Table } from "../../postgres/catalog/catalog.ts";
import { aliased, all, any, cast, column, fragment } from "../../postgres/sql.ts";
import { isAsked } from "../../rule/erasure/person.ts";
import { isDatabaseStep, stepsOn } from "../../rule/rule.ts";
import { erasures } from "../../state/schema.ts";
import { isKeptIn } from "./purge.ts";
import { subjectOf } from "./requests.ts";
import { assignmentsOf, type Tracing, trailsOf } from "./trails.ts";

/*
 * `set` writes a { sql } value only in a row that it has not stamped. A stamp from before anybody asked, such as the
 * application's own `deleted_at`, is no sign that the person's value has gone.
 */

/** For each `set` with such a value: a from list and a where for the person's rows in which it was passed over. */
export function stampedBefore(tracing: Tracing): { table: Table; from: SQL }[] {
  const { rule, key, marks } = tracing;
  const firstAsked = sql`(select min(requested_at) from ${erasures} where key = ${key} and subject = ${subjectOf(rule.table)})`;

  function passedOver(table: Table, rows: SQL, assignments: Assignment[]): { table: Table; from: SQL }[] {
    const stamps = assignments
      .filter(({ value }) => value.kind === "now")
      .map(
        ({ column: { name, fullType } }) => sql`${column(table.name, name)} < ${cast(firstAsked, fullType)}`,
      );
    const unwritten = assignments.flatMap(({ column: { name, fullType }, value, dueBy }) =>
      value.kind === "sql" && dueBy === "stamp"
        ? [
            sql`nullif(${column(table.name, name)}::text, ${cast(fragment(value.sql), fullType)}::text) is not null`,
          ]
        : [],
    );
    if (stamps.length === 0 || unwritten.length === 0) return [];
    const condition = all([rows, any(stamps), any(unwritten), sql`not ${isKeptIn(tracing, table)}`]);
    return [{ table, from: sql`${aliased(table)} where ${condition}` }];
  }

  return [
    ...stepsOn(rule)
      .filter(isDatabaseStep)
      .filter(({ role, related }) => role === "write" && !related)
      .flatMap((step) => passedOver(rule.table, isAsked(rule.table, [key]), assignmentsOf(tracing, step))),
    ...trailsOf(tracing).flatMap(({ table, condition, mark, overwrite }) =>
      overwrite && mark
        ? passedOver(table, table.key.length > 0 ? marks.includes(mark) : condition, overwrite.assignments)
        : [],
    ),
  ];
}
