import type { ReceiptStatus } from "../../core/receipts.ts";
import type { PolicyFile } from "../../policy/types.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import type { Sighting } from "./look.ts";
import { forgetProgressOnGone } from "./marks.ts";
import { forgetTraces, type Request, writeFindings } from "./requests.ts";
import { elsewhere } from "./rules.ts";
import { scrubState } from "./scrub.ts";
import type { Tracing } from "./trails.ts";

/** Writes what a look has found on the receipt, which is complete if nothing was left. */
export async function conclude(
  tx: Transaction,
  file: PolicyFile,
  { id }: Request,
  tracing: Tracing,
  { left, holds, kept, staying }: Sighting,
  errors: string[] = [],
): Promise<ReceiptStatus> {
  const status =
    holds.length > 0 ? "held" : left.length > 0 ? "incomplete" : kept.length > 0 ? "held" : "complete";
  const causes = {
    held: (holds.length > 0 ? holds : kept).map(
      ({ table, reason }) => `A keep rule holds a row of ${table}: ${reason}.`,
    ),
    incomplete: [...errors, ...left],
    complete: [],
  }[status];
  await writeFindings(tx, id, status, {
    causes: [...new Set(causes)],
    staying: [...staying, ...holds],
    ...(await elsewhere(tx, file, tracing)),
  });
  if (status === "complete") {
    scrubState(tx, tracing);
    await forgetProgressOnGone(tx, id);
    await forgetTraces(tx, tracing.rule.policy.name, id);
  }
  return status;
}
