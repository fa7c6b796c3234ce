import { formatNumber, inWords, oneLine } from "../core/words.ts";
import { kindOf, traitsOf } from "./action.ts";
import type { Action, Keep, Moment, Policy, Setting } from "./types.ts";
import { formatDuration } from "./values/duration.ts";
import { describeReference, describeRelated } from "./values/fragment.ts";
import { isLookup } from "./values/setting.ts";

/** The policy in one plain sentence. */
export function describePolicy(policy: Policy): string {
  const { table, where, keep, actions } = policy;
  const expires = expiry(policy);
  const condition = where && (expires && /\bor\b/i.test(where) ? `(${oneLine(where)})` : oneLine(where));
  const tests = [condition, expires, policy.onRequest && "an erasure is asked for"].filter(Boolean);
  const rows = `rows of ${table}${tests.length > 0 ? ` where ${tests.join(" and ")}` : ""}`;
  const kept = keep.length > 0 ? `, except ${inWords(keep.map(describeKeep), "and")}` : "";
  const does = actions.map(describeAction).join(", then ");
  return does === "delete them" ? `Delete ${rows}${kept}.` : `For ${rows}${kept}: ${does}.`;
}

/** It deletes the rows of its own table, and does not just change them. */
export const deletesRows = ({ actions }: Policy): boolean =>
  actions.some((action) => traitsOf(action).role === "remove" && !action.related);

/** The rows that a keep rule holds, as a noun phrase, with its reason. */
export const describeKeep = (keep: Keep): string =>
  keep.reason ? `${keptRows(keep)} (${oneLine(keep.reason)})` : keptRows(keep);

export function keptRows(keep: Keep): string {
  switch (keep.kind) {
    case "where":
      return `rows where ${oneLine(keep.where)}`;
    case "related":
      return `rows with a match in ${keep.related.table}${keep.where ? ` (${oneLine(keep.where)})` : ""}`;
    case "newest":
      return `the newest ${setting(keep.count, formatNumber, "N")}`;
  }
}

function expiry({ expire: { after, at, beyondNewest }, age = [], groupBy, where }: Policy): string {
  const perGroup = groupBy.length > 0 ? ` per ${inWords(groupBy, "and")}` : "";
  const rules = [
    after && `${moment(age)} is older than ${setting(after, formatDuration, "a period")}`,
    at && `${moment(at)} has passed`,
    beyondNewest && `the row is not among the newest ${setting(beyondNewest, formatNumber, "N")}${perGroup}`,
  ].filter(Boolean);
  return `${where && rules.length > 1 ? "either " : ""}${rules.join(" or ")}`;
}

function describeAction(action: Action): string {
  const related = action.related ? ` of their ${describeRelated(action.related)}` : "";
  const condition = action.if === true ? "" : action.if === false ? " (switched off)" : " (if switched on)";
  return `${kindOf(action).describe(action)}${["remove", "retain"].includes(traitsOf(action).role) ? "" : related}${condition}`;
}

function setting<T>(value: Setting<T>, format: (value: T) => string, unknown: string): string {
  if (!isLookup(value)) return format(value);
  return `${unknown} (looked up${value.default === undefined ? "" : `, default ${format(value.default)}`})`;
}

function moment(sources: Moment): string {
  const [first = "", ...fallbacks] = sources.map(describeReference);
  return fallbacks.length > 0 ? `${first} (or else ${fallbacks.join(", ")})` : first;
}
