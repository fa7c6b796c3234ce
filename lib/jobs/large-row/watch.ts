import type { Outcome, Turn } from "../../engine/task.ts";
import { settleNow } from "../../engine/task.ts";
import type { Candidate } from "../../postgres/rows.ts";
import { canBeBlocked, withoutBlocked } from "../../rule/family/blockers.ts";
import { topOf, wholeRule } from "../../rule/rule.ts";

const TESTING_SHARE = 0.15;

/**
 * A batch tests only its own rows and those above them. A protection elsewhere in the family should stop the rest too, so the
 * whole family is tested as often as a fixed share of the time allows.
 */
export interface FamilyWatch {
  whileUnblocked(turn: Turn, rows: Candidate[], next: () => Promise<Outcome>): Promise<Outcome>;
}

export function watchFamily(): FamilyWatch {
  let testAt = 0;
  return {
    async whileUnblocked(turn, rows, next) {
      const started = performance.now();
      if (started < testAt) return next();
      if (await isBlocked(turn, rows)) return { stop: "done" };
      testAt = started + (performance.now() - started) / TESTING_SHARE;
      return next();
    },
  };
}

/** For a row that is being taken apart, or a part of one: the policy's row is blocked by now. */
export async function isBlocked(turn: Turn, rows: Candidate[]): Promise<boolean> {
  const top = topOf(turn.rule);
  if (!canBeBlocked(top?.groupSet ?? wholeRule(turn.rule))) return false;
  const own = top ? [top.row] : rows;
  const [groupSet] = top
    ? [top.groupSet]
    : (
        await settleNow(
          turn,
          rows.map(({ group }) => ({ values: group, size: 1 })),
        )
      ).groupSets;
  if (!groupSet) return false;
  return (
    (await turn.engine.database.transaction((tx) => withoutBlocked(tx, groupSet, own), { revisits: true }))
      .length === 0
  );
}
