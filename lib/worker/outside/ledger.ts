import { createHash } from "node:crypto";
import type { SQL } from "drizzle-orm";
import type { Candidate } from "../../postgres/rows.ts";
import type { GroupSet, OutsideStep } from "../../postgres/rule/rule.ts";
import { isStillDue, notePartial } from "../../state/partial.ts";
import type { Task, Turn } from "../task.ts";
/** The stored list of all that one large row names outside the database. */
export interface Ledger {
  id: number;
  /** How often the row's resources have been listed in this attempt. */
  listings: number;
  isDue(step: OutsideStep): SQL;
}

/** The same in every process, for as long as the action is. */
export const nameOf = ({ action, below }: OutsideStep, row: Candidate): string =>
  createHash("sha256")
    .update(JSON.stringify([action, below?.table.oid, row.key]))
    .digest("base64url")
    .slice(0, 16);

export async function openLedger(
  { engine, run, rule }: Turn,
  groupSet: GroupSet,
  row: Candidate,
  before?: Ledger,
): Promise<Task> {
  const id = await engine.database.transaction((tx) => notePartial(tx, run.id, rule, row, false));
  const ledger: Ledger = {
    id,
    listings: before?.listings ?? 0,
    isDue: (step) => isStillDue(id, nameOf(step, row)),
  };
  return { kind: "page", rows: [row], groupSet, ledger, mayList: true };
}
