import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import { sum } from "../../core/lists.ts";
import type { OrphanCounts } from "../../core/results.ts";
import type { Allowance } from "../../engine/allowance.ts";
import { budgetOf } from "../../engine/allowance.ts";

import type { Policy } from "../../policy/types.ts";
import { toInterval } from "../../policy/values/duration.ts";
import { FOREVER, readDuration, readSwitch } from "../../policy/values/setting.ts";
import type { Database } from "../../postgres/client/database.ts";
import { text } from "../../postgres/sql.ts";
import { askOnce, queriesOf, settle } from "../../rule/lookups.ts";
import type { Listed } from "../../rule/resources/service.ts";
import { shareOf } from "../../state/budgets.ts";
import type { Budget } from "../../state/schema.ts";
import type { Comparison, Stretch } from "./compare.ts";

export const NO_ORPHANS: OrphanCounts = {
  listed: 0,
  listedBytes: 0,
  unnamed: 0,
  unnamedBytes: 0,
  due: 0,
  dueBytes: 0,
  named: 0,
  missing: 0,
};

const bytesIn = (some: Listed[]): number => sum(some.map(({ bytes }) => bytes));

export const withStretch = (
  sofar: OrphanCounts,
  { listed }: Stretch,
  { unnamed, named, missing }: Comparison,
  due: Listed[],
): OrphanCounts => ({
  listed: sofar.listed + listed.length,
  listedBytes: sofar.listedBytes + bytesIn(listed),
  unnamed: sofar.unnamed + unnamed.length,
  unnamedBytes: sofar.unnamedBytes + bytesIn(unnamed),
  due: sofar.due + due.length,
  dueBytes: sofar.dueBytes + bytesIn(due),
  named: sofar.named + named,
  missing: sofar.missing + missing,
});

const MOST_MISSING = { share: 0.1, count: 10 };

/** The holds on a sweep. Each is a sign that the store and the database do not belong together, or that nobody has looked yet. */
export function holdsOf(
  allowance: Allowance,
  { listed, due, named, missing }: OrphanCounts,
  hasDeleted: boolean,
): Budget[] {
  return [
    budgetOf(allowance, "orphans", due, listed),
    budgetOf(
      allowance,
      "missing",
      missing,
      named,
      Math.max(MOST_MISSING.count, shareOf(MOST_MISSING.share, named)),
    ),
    ...(hasDeleted ? [] : [budgetOf(allowance, "first orphans", due, listed, 0)]),
    ...(named === 0 && hasDeleted ? [budgetOf(allowance, "nothing named", due, listed, 0)] : []),
  ].filter(({ held }) => held);
}

/** How long a thing must have been unnamed, as an interval. Undefined where a lookup switches the policy off. */
export async function periodOf(
  database: Database,
  { enabled, expire: { after = FOREVER } }: Policy,
): Promise<string | undefined> {
  const answers = await askOnce(database, queriesOf([enabled, after]));
  const period = settle("expire.after", after, readDuration, answers);
  return settle("enabled", enabled, readSwitch, answers) && period !== FOREVER
    ? toInterval(period)
    : undefined;
}

/** Of a mark. An upload that is under a day old may still be waiting for its row, which `due_at` allows for. */
export const isOldEnough = (now: string, period: string): SQL =>
  sql`(marked_at + ${text(period)}::interval <= ${text(now)}::timestamptz and due_at <= ${text(now)}::timestamptz)`;
