import type { Warning } from "../policy/types.ts";
import { epochUnits } from "../postgres/catalog/epoch.ts";
import type { Transaction } from "../postgres/client/database.ts";
import type { Rule } from "../rule/rule.ts";
import { timeColumns } from "../rule/zoneless.ts";

/** Read in too fine a unit, every row dates from 1970, which counts as no date. In too coarse a one, none is due yet. */
export async function misreadEpochs(tx: Transaction, rule: Rule): Promise<Warning[]> {
  const warnings: Warning[] = [];
  for (const {
    path,
    home,
    found: { name },
    unit,
  } of timeColumns(rule)) {
    for (const found of unit ? await epochUnits(tx, home, name) : []) {
      if (found === unit || found === null) continue;
      const message = `column "${name}" is read as ${unit}, but has values that look like ${found}. Those rows never expire.`;
      warnings.push({ path, message });
    }
  }
  return warnings;
}
