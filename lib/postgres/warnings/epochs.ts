import type { Moment, Path } from "../../policy/types.ts";
import { findColumn } from "../binder.ts";
import type { Transaction } from "../database.ts";
import { type EpochUnit, epochUnits } from "../epoch.ts";
import type { Rule } from "../rule.ts";
import type { Warning } from "./warning.ts";

/** Read in too fine a unit, every row dates from 1970 and expires at once. In too coarse a one, none ever does. */
export async function misreadEpochs(tx: Transaction, { policy, table }: Rule): Promise<Warning[]> {
  const moments: [Path, Moment | undefined][] = [
    [["age"], policy.age],
    [["expire", "at"], policy.expire.at],
  ];
  const warnings: Warning[] = [];
  for (const [path, moment = []] of moments) {
    for (const source of moment) {
      if (!("column" in source) || !source.unit) continue;
      const { name } = findColumn(table, source.column);
      for (const found of await epochUnits(tx, table, name)) {
        if (found === source.unit) continue;
        warnings.push({
          path,
          message: `column "${name}" is read as ${source.unit}, but ${consequence(found)}.`,
        });
      }
    }
  }
  return warnings;
}

function consequence(found: EpochUnit | null): string {
  if (found === null) return "has values too small to be a recent time, such as 0. Those rows expire at once";
  const fate = found === "seconds" ? "date from 1970, and expire at once" : "never expire";
  return `has values that look like ${found}. Those rows ${fate}`;
}
