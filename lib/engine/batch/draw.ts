import { RetentionError } from "../../core/errors.ts";
import { addCounts } from "../../core/lists.ts";
import { limitOfOther, type OtherTables } from "../../state/budgets.ts";
import { TABLE_EFFECTS, tableCount } from "../../state/counts.ts";
import type { Budget } from "../../state/schema.ts";
import type { Turn } from "../task.ts";
import type { Touched } from "./audit.ts";

/* What a batch's audit found in other tables, as counts and as draws on the guard's budgets. */

/** The guard's budgets cannot afford the batch, so it is rolled back. */
export class Overdrawn extends RetentionError {
  readonly budgets: Budget[];

  constructor(budgets: Budget[]) {
    super("refused", "The guard holds the run.");
    this.budgets = budgets;
  }
}

export function throwIfOverdrawn(drawn: Budget[]): void {
  const overdrawn = drawn.filter(({ held }) => held);
  if (overdrawn.length > 0) throw new Overdrawn(overdrawn);
}

/** The budgets of the other tables that lost rows, as the batch leaves them. A table that nobody foresaw gets one now. */
export function drawOnTables({ tableBudgets, shareOfOthers }: OtherTables, touched: Touched[]): Budget[] {
  return touched.flatMap(({ table, size, deleted }) => {
    const group = tableCount("deleted", table);
    const unforeseen = shareOfOthers && {
      group,
      matched: 0,
      size,
      allowed: limitOfOther(shareOfOthers, size),
      spent: 0,
      held: false,
    };
    const budget = tableBudgets.find((each) => each.group === group) ?? unforeseen;
    if (!budget || deleted <= 0) return [];
    const spent = budget.spent + deleted;
    return {
      ...budget,
      spent,
      matched: Math.max(budget.matched, spent),
      held: budget.held || spent > budget.allowed,
    };
  });
}

/** The guard has let the job's rehearsal pass, so it judges only the tables that now lose more than they did then. */
export const unrehearsed = ({ tally }: Turn, drawn: Budget[], counts: Record<string, number>): Budget[] =>
  drawn.filter(
    ({ group }) => (tally.counts[group] ?? 0) + (counts[group] ?? 0) > (tally.rehearsed?.[group] ?? 0),
  );

const countsOfTable = (touched: Touched): Record<string, number> =>
  Object.fromEntries(
    TABLE_EFFECTS.flatMap((effect) =>
      touched[effect] > 0 ? [[tableCount(effect, touched.table), touched[effect]]] : [],
    ),
  );

export const countsOfTables = (touched: Touched[]): Record<string, number> =>
  addCounts(...touched.map(countsOfTable));
