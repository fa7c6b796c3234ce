import { sum } from "../../core/lists.ts";
import type { Blocker, Hold, PlanDetail, PlanReport, PolicyPlan, PolicyResult } from "../../core/results.ts";
import { flowScalar } from "../../policy/scalar.ts";
import { count, firstFew, moment, number, percent, rows } from "./amounts.ts";

/* The sentences of a plan, for a terminal and for Markdown alike. */

export function expiredText({ matched, tableRows, table }: PlanDetail): string {
  const share = tableRows > 0 ? ` (${percent(matched / tableRows)})` : "";
  return `${number(matched)} of ${rows(tableRows)} in ${table}${share}`;
}

export function blockedTexts(blockers: Blocker[]): string[] {
  const tables = [...new Set(blockers.flatMap((blocker) => blocker.with ?? []))];
  const remedy =
    tables.length > 0
      ? [`to delete those rows too, add to the delete: with: [${tables.map(flowScalar).join(", ")}]`]
      : [];
  return [...firstFew(blockers.toSorted((a, b) => b.rows - a.rows).map(blockerText), 10), ...remedy];
}

function blockerText({ rows: blocked, table, key, kept, cause }: Blocker): string {
  if (cause === "cascade")
    return `${rows(blocked)} whose cascade would take a row of ${table} that has not expired or must stay, by ${key}`;
  if (cause === "owned")
    return `${rows(blocked)} still referenced from somebody else's row of ${table}, by ${key}`;
  if (cause === "shared")
    return `${rows(blocked)} sharing a row of ${table} with an expired row that cannot be acted on`;
  if (kept) return `${rows(blocked)} whose family holds a kept row of ${table}: ${kept}`;
  return key
    ? `${rows(blocked)} still referenced from ${table}, by ${key}`
    : `${rows(blocked)} whose cascade would take a row of ${table} that this policy keeps`;
}

/** The policy's own table first, and then the largest. */
export const holdTexts = ({ holds, moreHolds }: PolicyResult): string[] =>
  firstFew(
    holds
      .toSorted((a, b) => Number(Boolean(a.table)) - Number(Boolean(b.table)) || b.matched - a.matched)
      .map(holdText),
    5,
    moreHolds,
  );

const UNKNOWN_DATABASE_TEXT =
  "this is not the database that the policies last ran in, or it is reached by another host. If it is a copy, its rows " +
  "name the original's objects. Approve only if what they name outside the database may be deleted from here";

function holdText({ group, table, matched, size, limit, unknownDatabase, reason }: Hold): string {
  if (reason) return reason;
  if (unknownDatabase) return UNKNOWN_DATABASE_TEXT;
  const share = size > 0 ? ` (${percent(matched / size)})` : "";
  const place = table ? `table ${table}: ` : group === undefined ? "" : `group ${group}: `;
  return `${place}${number(matched)} of ${rows(size)} match${share}, and the guard allows ${number(limit)}`;
}

const isActive = ({ status }: PolicyPlan): boolean => status !== "paused" && status !== "disabled";

/** `10 rows in 2 policies, 1 held.` */
export function planTotal({ policies }: PlanReport): string {
  const total = sum(policies.filter(isActive).map((plan) => plan.rows));
  const tally = (["held", "paused", "disabled", "failed", "refused"] as const).flatMap((status) => {
    const found = policies.filter((plan) => plan.status === status).length;
    return found > 0 ? [`, ${found} ${status}`] : [];
  });
  return `${rows(total)} in ${count(policies.length, "policy", "policies")}${tally.join("")}.`;
}

/** What a reader must know so as not to misread the counts. */
export function planCaveats({ at, policies }: PlanReport): string[] {
  const clock = at && `This is as if it were ${moment(at)}, with the rows as they are today.`;
  const alone = "Each policy is counted alone. In a run, an earlier one can leave less for a later one.";
  return [...(clock ? [clock] : []), ...(shareATable(policies.filter(isActive)) ? [alone] : [])];
}

function shareATable(plans: PolicyPlan[]): boolean {
  const tables = plans.flatMap(({ detail }) =>
    detail?.matched ? [...new Set([detail.table, ...detail.reached.map(({ table }) => table)])] : [],
  );
  return new Set(tables).size < tables.length;
}
