import { formatDuration } from "./duration.ts";
import { formatNumber } from "./limits.ts";
import { isLookup } from "./setting.ts";
import { inWords } from "./suggest.ts";
import type { Action, Keep, Moment, Policy, Reference, Setting } from "./types.ts";

/** The policy in one plain sentence. */
export function describePolicy(policy: Policy): string {
  const { table, where, keep, actions } = policy;
  const expires = expiry(policy);
  const condition = where && (expires && /\bor\b/i.test(where) ? `(${oneLine(where)})` : oneLine(where));
  const tests = [condition, expires].filter(Boolean);
  const rows = `rows of ${table}${tests.length > 0 ? ` where ${tests.join(" and ")}` : ""}`;
  const kept = keep.length > 0 ? `, except ${inWords(keep.map(describeKeep), "and")}` : "";
  const [first] = actions;
  if (first?.kind === "delete" && first.if === true && first.with.length === 0)
    return `Delete ${rows}${kept}.`;
  return `For ${rows}${kept}: ${actions.map(describeAction).join(", then ")}.`;
}

/** The rows that a keep rule holds, as a noun phrase. */
export function describeKeep(keep: Keep): string {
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
  const related = "related" in action && action.related ? ` of their ${action.related.table}` : "";
  const condition = action.if === true ? "" : action.if === false ? " (switched off)" : " (if switched on)";
  return `${verbPhrase(action)}${related}${condition}`;
}

function verbPhrase(action: Action): string {
  switch (action.kind) {
    case "delete":
      return `delete them${action.with.length > 0 ? ` with their ${inWords(action.with, "and")}` : ""}`;
    case "set": {
      const clears = Object.values(action.values).every(({ kind }) => kind === "null");
      return `${clears ? "clear" : "set"} ${inWords(Object.keys(action.values), "and")}`;
    }
    case "copy":
      return `copy them into ${action.into}`;
    case "deleteCollection":
      return `delete the Rekognition collection in ${action.id.column}`;
    case "deleteFaces":
      return `delete the Rekognition faces in ${action.face.column}`;
    case "deleteObjects": {
      const { objects, bucket, allVersions } = action;
      const place =
        "keys" in objects
          ? `at ${inWords(objects.keys.map(source), "and")}`
          : `under ${source(objects.under)}`;
      return `delete ${allVersions ? "every version of " : ""}the objects in s3://${bucket} ${place}`;
    }
  }
}

function setting<T>(value: Setting<T>, format: (value: T) => string, unknown: string): string {
  if (!isLookup(value)) return format(value);
  return `${unknown} (looked up${value.default === undefined ? "" : `, default ${format(value.default)}`})`;
}

function moment(sources: Moment): string {
  const [first = "", ...fallbacks] = sources.map(source);
  return fallbacks.length > 0 ? `${first} (or else ${fallbacks.join(", ")})` : first;
}

const source = (from: Reference): string => ("column" in from ? from.column : oneLine(from.sql));

const oneLine = (sql: string): string => sql.replace(/\s+/g, " ");
