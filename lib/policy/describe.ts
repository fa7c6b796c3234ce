import { formatNumber, inWords, oneLine } from "../core/words.ts";
import { kindOf, traitsOf } from "./action.ts";
import type { Action, Keep, Moment, Orphans, Policy, Setting, StorePart } from "./types.ts";
import { formatDuration } from "./values/duration.ts";
import { describeReference, describeRelated } from "./values/fragment.ts";
import { isLookup } from "./values/setting.ts";

/** The policy in one plain sentence. */
export function describePolicy(policy: Policy): string {
  if (policy.orphans) return describeOrphans(policy.orphans, policy);
  const { table, where, whereRelated = [], keep, actions, notice } = policy;
  const expires = expiry(policy);
  const condition = where && (expires && /\bor\b/i.test(where) ? `(${oneLine(where)})` : oneLine(where));
  const tests = [
    condition,
    ...whereRelated.map((each) => `there is a match in ${describeRelated(each)}`),
    expires,
    policy.onRequest && "an erasure is asked for",
  ].filter(Boolean);
  const rows = `rows of ${table}${tests.length > 0 ? ` where ${tests.join(" and ")}` : ""}`;
  const kept = keep.length > 0 ? `, except ${inWords(keep.map(describeKeep), "and")}` : "";
  const tells = notice ? [`call ${notice.handler} ${formatDuration(notice.before)} ahead`] : [];
  const does = [...tells, ...actions.map(describeAction)].join(", then ");
  return does === "delete them" ? `Delete ${rows}${kept}.` : `For ${rows}${kept}: ${does}.`;
}

/** It deletes the rows of its own table, and does not just change them. */
export const deletesRows = ({ actions }: Policy): boolean =>
  actions.some((action) => traitsOf(action).role === "remove" && !action.related);

/** The rows that a keep rule holds, as a noun phrase, with its reason. */
export const describeKeep = (keep: Keep): string =>
  keep.reason ? `${keptRows(keep)} (${oneLine(keep.reason)})` : keptRows(keep);

export const keptRows = (keep: Keep): string =>
  `${ownKeptRows(keep)}${keep.family ? " and all that refers to them" : ""}`;

function ownKeptRows(keep: Keep): string {
  switch (keep.kind) {
    case "where":
      return `rows where ${oneLine(keep.where)}`;
    case "related":
      return `rows with a match in ${describeRelated(keep.related)}${keep.where ? ` (${oneLine(keep.where)})` : ""}`;
    case "referenced":
      return `rows that another refers to${keep.except.length > 0 ? ` (not counting ${inWords(keep.except, "and")})` : ""}`;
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
  const fallback = value.forever?.includes(null)
    ? "for ever"
    : value.default !== undefined && format(value.default);
  return `${unknown} (looked up${fallback ? `, default ${fallback}` : ""})`;
}

function moment(sources: Moment): string {
  const [first = "", ...fallbacks] = sources.map((source) =>
    "related" in source && source.related
      ? `the newest ${source.column} of ${describeRelated(source.related)}`
      : describeReference(source),
  );
  return fallbacks.length > 0 ? `${first} (or else ${fallbacks.join(", ")})` : first;
}

/** What stands in place of a table's name, in plans and in the history. */
export const describeStore = ({ bucket, prefix }: StorePart): string =>
  bucket ? `s3://${bucket}/${prefix}` : `collections ${prefix}*`;

function describeOrphans(orphans: Orphans, { expire: { after } }: Policy): string {
  const { bucket, prefix, match } = orphans;
  const things = bucket
    ? `objects under ${describeStore(orphans)}`
    : `Rekognition collections that start with ${prefix}`;
  const period = after && setting(after, formatDuration, "a period");
  return `Delete the ${things}${match ? ` that match ${match}` : ""} once no row has named them for ${period}.`;
}
