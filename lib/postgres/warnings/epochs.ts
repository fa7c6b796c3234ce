import type { Moment, Path } from "../../policy/types.ts";
import { findColumn } from "../binder.ts";
import type { Transaction } from "../database.ts";
import { epochUnits } from "../epoch.ts";
import type { Rule } from "../rule.ts";
import type { Warning } from "./warning.ts";

/** Read in too fine a unit, every row dates from 1970, which counts as no date. In too coarse a one, none is due yet. */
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
        if (found === source.unit || found === null) continue;
        warnings.push({
          path,
          message: `column "${name}" is read as ${source.unit}, but has values that look like ${found}. Those rows never expire.`,
        });
      }
    }
  }
  return warnings;
}
