import { asFailure } from "../../core/errors.ts";
import { halves } from "../../core/lists.ts";
import { namingTrigger } from "../../postgres/catalog/triggers.ts";
import { troubleOf } from "../../postgres/client/errors.ts";
import type { Candidate } from "../../postgres/rows.ts";
import { halvesOf, rowSetByKey, runsOf } from "../../postgres/rows.ts";
import { withoutBlocked } from "../../rule/family/blockers.ts";
import { deletes } from "../../rule/family/links.ts";
import { lockedLinks } from "../../rule/family/locks.ts";
import { gradualLinks } from "../../rule/family/parts.ts";
import { outnumbers } from "../../rule/family/reach.ts";
import { type GroupSet, linksOf } from "../../rule/rule.ts";
import type { LargeRow } from "../job.ts";
import { LAST_TIMEOUT_MS } from "../sizing.ts";
import type { Doing, Outcome, SomeRows, Turn } from "../task.ts";
import { failuresOf, task } from "../task.ts";

const FOREIGN_KEY_VIOLATION = "23503";
const MOST_RETRIES = 3;

/** Tries a task's rows together. If that fails for their sake, they are halved until the row to blame stands alone. */
export async function isolating<Input extends SomeRows>(
  turn: Turn,
  groupSet: GroupSet,
  doing: Doing<Input>,
  input: Input,
  attempt: () => Promise<Outcome>,
): Promise<Outcome> {
  const { rows, retries = 0 } = input;
  try {
    const outcome = await attempt();
    // Some of the groups are held now. The others need not wait for them.
    return outcome.held ? { ...outcome, next: [task(doing, input)] } : outcome;
  } catch (thrown) {
    const trouble = troubleOf(thrown);
    if (!trouble) throw thrown;
    // A child that arrives during a delete breaks it, and is taken by the next.

    if (
      asFailure(thrown).code === FOREIGN_KEY_VIOLATION &&
      linksOf(groupSet).some(({ effect }) => effect === "with") &&
      retries < MOST_RETRIES
    )
      return { next: [task(doing, { ...input, retries: retries + 1 })] };
    // The first lock met changes how batches lock, and a timeout lengthens the next, so either may now pass.
    const mayPassNow =
      trouble === "busy"
        ? !turn.tally.contended
        : trouble === "slow" &&
          halvesOf(rows).length === 0 &&
          withFamilyTimeout(turn, groupSet, rows).timeoutMs < LAST_TIMEOUT_MS;
    const parts = mayPassNow ? [rows] : halvesOf(rows);
    if (parts.length > 0)
      return { trouble, next: parts.map((some) => task(doing, { ...input, rows: some })) };

    // A restricting child may have arrived below a cascade, where no lock keeps it away.
    const free = await turn.engine.database.transaction((tx) => withoutBlocked(tx, groupSet, rows));
    if (free.length === 0) return { trouble };
    const alone = await namingTrigger(turn.engine.database, groupSet.rule.tables, asFailure(thrown));
    return {
      trouble,
      alone,
      ...(trouble === "busy" ? { busy: rows } : { failedRows: failuresOf(groupSet, rows, alone) }),
    };
  }
}

const MOST_DESCENDANTS = 10_000;

/** Once a family is being taken apart, where its rows are only deleted. */
const MOST_IN_PLAIN_PART = 60_000;

/** A family that is not to be taken apart has to go in one transaction, however long that is. */
const WHOLE_FAMILY_TIMEOUT_MS = 300_000;

export const withFamilyTimeout = (turn: Turn, groupSet: GroupSet, rows: Candidate[]): Turn =>
  linksOf(groupSet).some(deletes) && runsOf(rows, 1).length === 1
    ? { ...turn, timeoutMs: WHOLE_FAMILY_TIMEOUT_MS }
    : turn;

/** Only under `gradually`. A cycle of rows cannot be taken apart. */
export async function isTooLarge(
  { engine, pace }: Turn,
  groupSet: GroupSet,
  rows: Candidate[],
): Promise<boolean> {
  const links = gradualLinks(groupSet);
  if (links.length === 0 || (rows[0]?.cycle !== undefined && halvesOf(rows).length === 0)) return false;
  const isPlainPart = groupSet.rule.above && lockedLinks(groupSet).length === 0;
  const most = rows.length + (pace.batchSize ?? (isPlainPart ? MOST_IN_PLAIN_PART : MOST_DESCENDANTS));
  return engine.database.transaction(
    (tx) => outnumbers(tx, links, rowSetByKey(groupSet.rule.table, rows), most),
    { revisits: true },
  );
}

/** Halves rows that are too large together. The job says what becomes of one that is too large alone. */
export async function divide<Input extends SomeRows>(
  turn: Turn,
  doing: Doing<Input>,
  input: Input,
  large: Omit<LargeRow, "row">,
): Promise<Outcome> {
  const [row, ...others] = input.rows;
  if (row && others.length === 0) return turn.whenTooLarge?.({ ...large, row })(turn) ?? {};
  const parts = halvesOf(input.rows).length > 0 ? halvesOf(input.rows) : halves(input.rows);
  return { next: parts.map((rows) => task(doing, { ...input, rows })) };
}
