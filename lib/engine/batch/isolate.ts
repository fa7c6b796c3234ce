import { asFailure } from "../../core/errors.ts";
import { withFamilyTimeout } from "../../jobs/large-row/large.ts";
import { troubleOf } from "../../postgres/client/errors.ts";
import { halvesOf } from "../../postgres/rows.ts";
import { withoutBlocked } from "../../rule/family/blockers.ts";
import { type GroupSet, linksOf } from "../../rule/rule.ts";
import { LAST_TIMEOUT_MS } from "../run/sizing.ts";
import { failuresOf, type Outcome, type TaskOf, type Turn } from "../worker/task.ts";

const FOREIGN_KEY_VIOLATION = "23503";
const MOST_RETRIES = 3;

/** Tries a task's rows together. If that fails for their sake, they are halved until the row to blame stands alone. */
export async function isolating(
  turn: Turn,
  groupSet: GroupSet,
  task: TaskOf<"rows" | "calls" | "page">,
  attempt: () => Promise<Outcome>,
): Promise<Outcome> {
  const { rows } = task;
  try {
    const outcome = await attempt();
    // Some of the groups are held now. The others need not wait for them.
    return outcome.held ? { ...outcome, next: [task] } : outcome;
  } catch (thrown) {
    const trouble = troubleOf(thrown);
    if (!trouble) throw thrown;
    // A child that arrives during a delete breaks it, and is taken by the next.
    const { retries = 0 } = task;
    if (
      asFailure(thrown).code === FOREIGN_KEY_VIOLATION &&
      linksOf(groupSet).some(({ effect }) => effect === "with") &&
      retries < MOST_RETRIES
    )
      return { next: [{ ...task, retries: retries + 1 }] };
    // The first lock met changes how batches lock, and a timeout lengthens the next, so either may now pass.
    const mayPassNow =
      trouble === "busy"
        ? !turn.contended
        : trouble === "slow" &&
          halvesOf(rows).length === 0 &&
          withFamilyTimeout(turn, groupSet, rows).timeoutMs < LAST_TIMEOUT_MS;
    const parts = mayPassNow ? [rows] : halvesOf(rows);
    if (parts.length > 0) return { trouble, next: parts.map((some) => ({ ...task, rows: some })) };

    // A restricting child may have arrived below a cascade, where no lock keeps it away.
    const free = await turn.engine.database.transaction((tx) => withoutBlocked(tx, groupSet, rows));
    if (free.length === 0) return { trouble };
    const alone = asFailure(thrown);
    return {
      trouble,
      alone,
      ...(trouble === "busy" ? { busy: rows } : { failedRows: failuresOf(groupSet, rows, alone) }),
    };
  }
}
