import { isDeepStrictEqual } from "node:util";
import { quote } from "../../core/words.ts";
import { kindOf, resourceNamesOf, traitsOf, writesOf } from "../action.ts";
import type { Action, Path, Policy, Reference, Relation, ResourceName, Traits } from "../types.ts";
import { namesIn } from "../values/fragment.ts";
import { requestRefusals } from "./on-request.ts";
import { joinedNames } from "./relation.ts";

interface Refusal {
  path: Path;
  message: string;
}

type Unnamed = Omit<Policy, "name">;

/** What is wrong with a policy whose every part is well formed, as far as can be told without the catalog. */
export function* refusalsOf(policy: Unnamed): Generator<Refusal> {
  yield* ruleRefusals(policy);
  yield* requestRefusals(policy);
  for (const [index, action] of policy.actions.entries()) {
    const earlier = policy.actions.slice(0, index);
    const later = policy.actions.slice(index + 1).filter((each) => roleOf(each) !== "retain");
    if (roleOf(action) === "retain") continue;
    const path = ["actions", index];
    const message = kindOf(action).fault?.(action, policy) ?? orderFault(action, earlier, later);
    if (message) yield { path, message };
    for (const column of Object.keys(writesOf(action))) {
      const message = columnFault(policy, action, column, earlier, later);
      if (message) yield { path: [...path, action.kind, column], message };
    }
  }
}

const roleOf = (action: Action): Traits["role"] => traitsOf(action).role;

function* ruleRefusals({
  where,
  whereRelated,
  notice,
  expire,
  keep,
  age,
  groupBy,
  tenant,
  guard,
  onRequest,
}: Unnamed): Generator<Refusal> {
  if (notice && !onRequest && !expire.after && !expire.at)
    yield { path: ["notice"], message: "needs expire.after or expire.at, to know when a row will expire." };
  for (const [index, { family }] of keep.entries())
    if (family)
      yield { path: ["keep", index, "family"], message: 'binds every policy, so it belongs under "tables".' };

  if (
    !onRequest &&
    !whereRelated &&
    where === undefined &&
    Object.keys(expire).length === 0 &&
    keep.length === 0
  ) {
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
  const removal = earlier.find((each) => roleOf(each) === "remove" && !each.related);
  // A row that the family refers to may be deleted afterwards. Whether it is one is for the catalog to say.
  if (removal && !(roleOf(action) === "remove" && action.related))
    return `comes after ${removal.kind}, when the row is gone.`;
  if (roleOf(action) === "accompany" && later.length === 0) {
    return `is a ${action.kind} with no action after it, so the row would be copied on every run.`;
  }
  if (roleOf(action) === "archive") {
    if (earlier.some((each) => roleOf(each) === "archive"))
      return "is a second archive. The first takes all that is deleted after it.";
    if (!later.some((each) => roleOf(each) === "remove"))
      return "is an archive with no delete after it, so it would stay empty.";
  }
  if (roleOf(action) === "outside" && !later.some((next) => finishes(next, action))) {
    return (
      `would never finish, because ${action.kind} leaves the row as it was. Follow it with delete, ` +
      "or with a set that clears the reference or stamps now(), under no if or the same if."
    );
  }
  return undefined;
}

function finishes(next: Action, action: Action): boolean {
  if (next.if !== true && !isDeepStrictEqual(next.if, action.if)) return false;
  if (roleOf(next) !== "write" && roleOf(next) !== "remove") return false;
  return !next.related || sameTable(next.related, action.related);
}

function columnFault(
  policy: Unnamed,
  set: Action,
  column: string,
  earlier: Action[],
  later: Action[],
): string | undefined {
  const isAmong = (names: string[]) => names.some((name) => name.toLowerCase() === column.toLowerCase());

  if (writesOf(set)[column] === "without" && !set.related)
    return "has without, which takes the policy row's value out of another table's array. Put related beside the set.";
  const writesItToo = (other: Action) =>
    sameTable(other.related, set.related) && isAmong(Object.keys(writesOf(other)));
  if (earlier.some(writesItToo)) return "is also written by an earlier set, so the row could never finish.";

  const outside = later.filter((action) => roleOf(action) === "outside");
  const reader = outside.find((action) => isAmong(columnsRead(action, set.related)));
  if (reader) return `is overwritten before ${reader.kind} reads it. Move this set after that action.`;
  if (outside[0] && !set.related && isAmong(columnsOfRule(policy))) {
    return (
      `is written before ${outside[0].kind}, but the rule reads ${quote(column)}, ` +
      "so the row would stop matching half done. Move this set after that action."
    );
  }
  return undefined;
}

/** The columns of one table (a related one, or else the policy's own) that an action may read. */
function columnsRead(action: Action, table: Relation | undefined): string[] {
  const { related } = action;
  const names = resourceNamesOf(action);
  const columnsOf = ({ reference }: ResourceName): string[] =>
    "row" in reference ? reference.row : namesOf(reference);
  if (sameTable(table, related)) return [...names.flatMap(columnsOf), ...joinedNames(related, "theirs")];
  if (table) return [];
  const reachBack = names.filter(({ reference, inEitherTable }) => "sql" in reference || inEitherTable);
  return [...reachBack.flatMap(columnsOf), ...joinedNames(related?.through?.[0] ?? related, "ours")];
}

function columnsOfRule({ where, age = [], expire, keep }: Unnamed): string[] {
  const conditions = [where, ...keep.map((rule) => (rule.kind === "where" ? rule.where : undefined))];
  return [
    ...conditions.flatMap((sql) => namesIn(sql ?? "")),
    ...[...age, ...(expire.at ?? [])].filter((source) => !("related" in source)).flatMap(namesOf),
  ];
}

const namesOf = (source: Reference): string[] => ("sql" in source ? namesIn(source.sql) : [source.column]);

/** An absent relation stands for the policy's own rows. */
function sameTable(a: Relation | undefined, b: Relation | undefined): boolean {
  const nameOf = (relation?: Relation) => relation?.table.toLowerCase().replace(/^public\./, "");
  return nameOf(a) === nameOf(b);
}
