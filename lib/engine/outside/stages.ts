import { withFamilyTimeout } from "../../jobs/large-row/large.ts";
import type { GroupSet } from "../../rule/rule.ts";
import { claim } from "../batch/claim.ts";
import { commitBatch } from "../batch/commit.ts";
import type { Outcome, TaskOf, Turn } from "../worker/task.ts";
import { planCalls } from "./rounds.ts";

const RELATED_ROWS_PER_BATCH = 2_000;
/** Ends the turns should a trigger undo each of them. The row then counts as busy. */
const MOST_TURNS = 1_000;

/** What is deleted outside cannot be brought back, so some steps commit before the first call. */
export const stagesOf = (whole: GroupSet): { before: GroupSet; after: GroupSet } => ({
  before: { ...whole, steps: whole.steps.filter(({ commitsFirst }) => commitsFirst) },
  after: { ...whole, steps: whole.steps.filter(({ commitsFirst }) => !commitsFirst) },
});

/** Takes the rows through the first stage, their related rows a batch at a time, and hands them on to the calls. */
export async function actBeforeCalls(turn: Turn, groupSet: GroupSet, task: TaskOf<"rows">): Promise<Outcome> {
  const { before } = stagesOf(groupSet);
  const { rows, turns = 1 } = task;
  if (before.steps.length === 0) return planCalls(turn, { kind: "plan", rows, groupSet });
  const limit = turn.pace.batchSize ?? RELATED_ROWS_PER_BATCH;

  return commitBatch(withFamilyTimeout(turn, before, rows), async (tx, recorders) => {
    const { claimed, busy } = await claim(tx, before, rows, limit);
    const acted = await claimed.act({ ...recorders, limit });
    const unfinished = await claimed.matching(groupSet.steps);
    const goesOn = turns < MOST_TURNS && (await claimed.matching(before.steps)).size > 0;
    return {
      rows: claimed.counts(unfinished),
      ...acted,
      busy,
      next: [goesOn ? { ...task, turns: turns + 1 } : { kind: "plan", rows, groupSet }],
    };
  });
}
