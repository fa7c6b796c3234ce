import { RetentionError } from "../policy/errors.ts";
import { withoutBlocked } from "../postgres/blocked.ts";
import type { Cohort } from "../postgres/cohort.ts";
import { asFailure, troubleOf } from "../postgres/failure.ts";
import type { Row } from "../postgres/rows.ts";
import { budgetName } from "./guard.ts";
import { afterTimeout, LAST_TIMEOUT_MS, timeoutOf } from "./sizing.ts";
import { checkpoint, type Work } from "./work.ts";

/** So many rows in a row mean that the trouble is not theirs, and that going on would take hours. */
const LONGEST_STREAK = { busy: 50, faulty: 2_000, slow: 5 };

/** Learns from a failed batch, and says whether its rows can be to blame. */
export function blamesRows(work: Work, error: unknown): boolean {
  const trouble = troubleOf(error);
  if (trouble === "slow") work.sizing = afterTimeout(work.sizing);
  if (trouble === "busy") work.contended = true;
  return trouble !== undefined;
}

/** Tries the rows together, and halves a batch that fails until the row to blame stands alone. */
export async function isolating(
  work: Work,
  cohort: Cohort,
  rows: Row[],
  attempt: (rows: Row[]) => Promise<unknown>,
): Promise<void> {
  const hadLongest = timeoutOf(work.sizing) === LAST_TIMEOUT_MS;
  const wasContended = work.contended;
  try {
    await attempt(rows);
  } catch (error) {
    if (!blamesRows(work, error)) throw error;
    // The first lock met changes how batches lock, and a timeout lengthens the next, so either may now pass.
    const mayPassNow =
      work.contended !== wasContended || (rows.length === 1 && troubleOf(error) === "slow" && !hadLongest);
    const middle = rows.length >> 1;
    const parts = mayPassNow ? [rows] : middle > 0 ? [rows.slice(0, middle), rows.slice(middle)] : [];
    for (const part of parts) {
      await checkpoint(work);
      await isolating(work, cohort, part, attempt);
    }
    if (parts.length > 0) return;
    // A restricting child may have arrived below a cascade, where no lock keeps it away.
    const free = await work.engine.database.transaction((tx) => withoutBlocked(tx, cohort, rows));
    if (free.length > 0) setAside(work, cohort, rows, error);
  }
}

function setAside(work: Work, cohort: Cohort, rows: Row[], thrown: unknown): void {
  const { tally } = work;
  const trouble = troubleOf(thrown) ?? "faulty";
  const error = asFailure(thrown);
  if (trouble === "busy") tally.busy += 1;
  else failRows(work, cohort, rows, error);

  tally.streak += 1;
  if (tally.streak > LONGEST_STREAK[trouble]) {
    throw new RetentionError(
      error.kind,
      `gave up after ${tally.streak} rows in a row: ${error.message}`,
      error.code,
    );
  }
}

export function failRows({ tally }: Work, { groups }: Cohort, rows: Row[], error: RetentionError): void {
  for (const row of rows) {
    const group = groups.find(({ values }) => budgetName(values) === budgetName(row.group));
    tally.failedRows.set(row.key, { row, tenant: group?.tenant, error });
  }
}
