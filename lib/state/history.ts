/* What an auditor is shown. It holds no key and no value of a row, and nothing prunes it. */

import { sql } from "drizzle-orm";
import type { HistoryEvent } from "../core/history.ts";
import type { Transaction } from "../postgres/client/database.ts";
import { events } from "./schema.ts";

export function addEvent(
  tx: Transaction,
  {
    kind,
    policy,
    runId = null,
    detail = null,
  }: Pick<HistoryEvent, "kind" | "policy"> & Partial<HistoryEvent>,
): void {
  tx.later(
    sql`insert into ${events} (kind, policy, run_id, detail) values (${kind}, ${policy}, ${runId}, ${detail})`,
  );
}
