import { isDeepStrictEqual } from "node:util";
import { isExternal } from "./actions.ts";
import { namesIn } from "./fragment.ts";
import { quote } from "./suggest.ts";
import type { Action, ExternalAction, Path, Policy, Reference, Relation, SetAction } from "./types.ts";

interface Refusal {
  path: Path;
  message: string;
}

type Unnamed = Omit<Policy, "name">;

/** What is wrong with a policy whose every part is well formed, as far as can be told without the catalog. */
export function* refusalsOf(policy: Unnamed): Generator<Refusal> {
  yield* ruleRefusals(policy);
  for (const [index, action] of policy.actions.entries()) {
    const earlier = policy.actions.slice(0, index);
    const later = policy.actions.slice(index + 1);
    const path = ["actions", index];
    const message = orderFault(action, earlier, later);
    if (message) yield { path, message };
    if (action.kind !== "set") continue;
    for (const column of Object.keys(action.values)) {
      const message = columnFault(policy, action, column, earlier, later);
      if (message) yield { path: [...path, "set", column], message };
    }
  }
}

function* ruleRefusals({ where, expire, keep, age, groupBy, tenant, guard }: Unnamed): Generator<Refusal> {
  if (where === undefined && Object.keys(expire).length === 0 && keep.length === 0) {
    yield { path: [], message: "has no where, expire or keep, so every row would expire." };
  }
  if (!age) {
    const message = "needs age, to say which column dates a row.";
    if (expire.after) yield { path: ["expire", "after"], message };
    if (expire.beyondNewest) yield { path: ["expire", "beyondNewest"], message };
    for (const [index, { kind }] of keep.entries()) {
      if (kind === "newest") yield { path: ["keep", index, "newest"], message };
    }
  }
  if (groupBy.length === 0) {
    if (tenant) yield { path: ["tenant"], message: "names the owner of a group, so it needs groupBy." };
    if (guard && guard.per === "group")
      yield { path: ["guard", "per"], message: "is group, which needs groupBy." };
  }
  if (new Set(groupBy).size < groupBy.length) yield { path: ["groupBy"], message: "names a column twice." };
}

function orderFault(action: Action, earlier: Action[], later: Action[]): string | undefined {
  if (earlier.some(({ kind }) => kind === "delete")) return "comes after delete, when the row is gone.";
  if (action.kind === "copy" && later.length === 0) {
    return "is a copy with no action after it, so the row would be copied on every run.";
  }
  if (isExternal(action) && !later.some((next) => finishes(next, action))) {
    return (
      `would never finish, because ${action.kind} leaves the row as it was. Follow it with delete, ` +
      "or with a set that clears the reference or stamps now(), under no if or the same if."
    );
  }
  return undefined;
}

function finishes(next: Action, action: ExternalAction): boolean {
  if (next.if !== true && !isDeepStrictEqual(next.if, action.if)) return false;
  if (next.kind !== "set") return next.kind === "delete";
  return !next.related || sameTable(next.related, relationOf(action));
}

function columnFault(
  policy: Unnamed,
  set: SetAction,
  column: string,
  earlier: Action[],
  later: Action[],
): string | undefined {
  const isAmong = (names: string[]) => names.some((name) => name.toLowerCase() === column.toLowerCase());

  if (set.values[column]?.kind === "sql" && !Object.values(set.values).some(({ kind }) => kind === "now")) {
    return "is SQL, so it needs a now() stamp in the same set to mark the row as done.";
  }
  const writesItToo = (other: Action) =>
    other.kind === "set" && sameTable(other.related, set.related) && isAmong(Object.keys(other.values));
  if (earlier.some(writesItToo)) return "is also written by an earlier set, so the row could never finish.";

  const externals = later.filter(isExternal);
  const reader = externals.find((external) => isAmong(columnsRead(external, set.related)));
  if (reader) return `is overwritten before ${reader.kind} reads it. Move this set after that action.`;
  if (externals[0] && !set.related && isAmong(columnsOfRule(policy))) {
    return (
      `is written before ${externals[0].kind}, but the rule reads ${quote(column)}, ` +
      "so the row would stop matching half done. Move this set after that action."
    );
  }
  return undefined;
}

/** The columns of one table (a related one, or else the policy's own) that an action may read. */
function columnsRead(action: ExternalAction, table: Relation | undefined): string[] {
  const related = relationOf(action);
  const references = referencesOf(action);
  if (sameTable(table, related)) return [...references.flatMap(namesOf), ...Object.keys(related?.join ?? {})];
  if (table) return [];
  // Of a related action's references, only these can reach back to the policy's own row.
  const reachBack = references.filter(
    (reference) => "sql" in reference || (action.kind === "deleteFaces" && reference === action.collection),
  );
  return [...reachBack.flatMap(namesOf), ...Object.values(related?.join ?? {})];
}

function referencesOf(action: ExternalAction): Reference[] {
  switch (action.kind) {
    case "deleteCollection":
      return [action.id];
    case "deleteFaces":
      return "column" in action.collection ? [action.collection, action.face] : [action.face];
    case "deleteObjects":
      return "keys" in action.objects ? action.objects.keys : [action.objects.under];
  }
}

function columnsOfRule({ where, age = [], expire, keep }: Unnamed): string[] {
  const conditions = [where, ...keep.map((rule) => (rule.kind === "where" ? rule.where : undefined))];
  return [
    ...conditions.flatMap((sql) => namesIn(sql ?? "")),
    ...[...age, ...(expire.at ?? [])].flatMap(namesOf),
  ];
}

const namesOf = (source: Reference): string[] => ("sql" in source ? namesIn(source.sql) : [source.column]);

const relationOf = (action: ExternalAction) => ("related" in action ? action.related : undefined);

/** An absent relation stands for the policy's own rows. */
function sameTable(a: Relation | undefined, b: Relation | undefined): boolean {
  const nameOf = (relation?: Relation) => relation?.table.toLowerCase().replace(/^public\./, "");
  return nameOf(a) === nameOf(b);
}
