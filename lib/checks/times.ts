import type { Moment, Path, TimeSource, Warning } from "../policy/types.ts";
import type { Column } from "../postgres/catalog/catalog.ts";
import { epochUnits } from "../postgres/catalog/epoch.ts";
import type { Transaction } from "../postgres/client/database.ts";
import { findColumn } from "../rule/binder.ts";
import type { Rule } from "../rule/rule.ts";

/** A policy's `age` and `expire.at`, as far as they are columns. */
function timeColumnsOf({
  policy,
  table,
}: Rule): (Column & Extract<TimeSource, { column: string }> & { path: Path })[] {
  const moments: [Path, Moment | undefined][] = [
    [["age"], policy.age],
    [["expire", "at"], policy.expire.at],
  ];
  return moments.flatMap(([path, moment = []]) =>
    moment.flatMap((source) =>
      "column" in source ? [{ ...source, ...findColumn(table, source.column), path }] : [],
    ),
  );
}

/** Read in too fine a unit, every row dates from 1970, which counts as no date. In too coarse a one, none is due yet. */
export async function misreadEpochs(tx: Transaction, rule: Rule): Promise<Warning[]> {
  const warnings: Warning[] = [];
  for (const { path, name, unit } of timeColumnsOf(rule)) {
    for (const found of unit ? await epochUnits(tx, rule.table, name) : []) {
      if (found === unit || found === null) continue;
      const message = `column "${name}" is read as ${unit}, but has values that look like ${found}. Those rows never expire.`;
      warnings.push({ path, message });
    }
  }
  return warnings;
}
