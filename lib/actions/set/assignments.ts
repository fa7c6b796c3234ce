import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import { isErasure } from "../../policy/action.ts";

import { readsClock } from "../../policy/values/fragment.ts";
import type { Table } from "../../postgres/catalog/catalog.ts";
import { ALWAYS, all, column } from "../../postgres/sql.ts";
import type { Binder } from "../../rule/binder.ts";
import { findColumn } from "../../rule/binder.ts";
import { areEqualities } from "../../rule/pairs.ts";
import type { Join } from "../../rule/rule.ts";
import { bindTiming } from "../../rule/timing.ts";
import type { SetDetails } from "./index.ts";
import type { Assignment } from "./values.ts";
import { checkAssignment, isOlderThanAge, isSettled, newValue } from "./values.ts";

/** With `mayRepeat`, only the batch can tell whether the write leaves anything to do. */
export async function bindAssignments(
  binder: Binder,
  action: SetDetails,
  table: Table,
  alias: string,
): Promise<{ assignments: Assignment[]; mayRepeat: boolean }> {
  const { policy, tx } = binder;
  const assignments: Assignment[] = [];
  for (const [wanted, given] of Object.entries(action.values)) {
    await binder.part(["set", wanted], async () => {
      const value =
        given.kind === "without" ? { ...given, column: findColumn(binder.table, given.column).name } : given;
      const assignment = { column: findColumn(table, wanted), value };
      await checkAssignment(binder, table, alias, assignment);
      assignments.push(assignment);
    });
  }

  const names = assignments.map((each) => each.column.name);
  const stamps = assignments.filter(({ value }) => value.kind === "now");
  let mayRepeat = false;
  for (const each of assignments) {
    if (each.value.kind !== "sql") continue;
    const settles =
      (stamps.length === 0 || isErasure(policy)) && (await isSettled(tx, each.value.sql, names));
    // An erasure trusts no stamp where the value itself can tell.
    each.dueBy = settles
      ? "value"
      : stamps.length > 0
        ? "stamp"
        : readsClock(each.value.sql)
          ? "others"
          : "value";
    mayRepeat ||= each.dueBy === "value" && !settles;
  }

  // Somebody who came back after their row was overwritten has a newer age than the stamp.
  const isOwn = table === binder.table && alias === table.name;
  const age =
    isOwn &&
    assignments.some(({ dueBy }) => dueBy === "stamp") &&
    policy.age &&
    (await binder.part([], () => bindTiming(binder, policy.age ?? [])));
  if (age) for (const each of stamps) each.isStale = isOlderThanAge(alias, each.column, age);
  return {
    assignments,
    mayRepeat: mayRepeat || (assignments.length > 0 && assignments.every(({ dueBy }) => dueBy === "others")),
  };
}

/** True of the policy's row to which the related rows are handed. */
export function placeholderOf({ own, pairs }: Join, assignments: Assignment[]): SQL | undefined {
  const handed = areEqualities(pairs)
    ? assignments.flatMap((each) => {
        const pair = each.value.kind === "literal" && pairs.find(({ theirs }) => theirs === each.column.name);
        return pair
          ? sql`${column(own.name, pair.ours)}::text = ${newValue(own.name, each, ALWAYS)}::text`
          : [];
      })
    : [];
  return handed.length > 0 ? sql`(${all(handed)})` : undefined;
}
