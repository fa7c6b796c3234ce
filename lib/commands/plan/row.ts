import { type SQL, sql } from "drizzle-orm";
import type { Blocker, RowPlan } from "../../core/results.ts";
import { describeKeep } from "../../policy/describe.ts";
import { displayName } from "../../postgres/catalog/catalog.ts";
import { inside, type Transaction } from "../../postgres/client/database.ts";
import { asTexts, describeKey, type GroupValues, hasKeyIn, rowSetByKey } from "../../postgres/rows.ts";
import { aliased, all, column, list } from "../../postgres/sql.ts";
import { dueSince } from "../../rule/count.ts";
import { blocksItself, stuck } from "../../rule/family/blockers.ts";
import { blockerOf } from "../../rule/family/remedy.ts";
import { groupColumns, readGroups } from "../../rule/groups.ts";
import { isInGroup, isOverdue, isPending, matches, notKept, sourceOf } from "../../rule/predicate.ts";
import { type GroupSet, hasSameSteps, type Rule } from "../../rule/rule.ts";
import { settleGroups } from "../../rule/settle.ts";
import { runsThatTook } from "../../saved/search.ts";
import type { IfAllowed } from "./allowed.ts";
import { countRetained, countShared } from "./erasure.ts";
import { countFamilies, countResources, resourcesOf, treeOf, writtenKeeps } from "./impact.ts";

/** What the rule makes of the row with this key, by the same SQL as a run. */
export async function planRow(
  tx: Transaction,
  rule: Rule,
  now: string,
  key: string,
  ifAllowed: IfAllowed,
): Promise<{ row: RowPlan; blockers: Blocker[] }> {
  const { table } = rule;
  const known = {
    table: displayName(table),
    key: describeKey(table, key),
    retained: await countRetained(tx, rule),
    takenBy:
      (await ifAllowed(tx, "whether a run took the row", (inner) => runsThatTook(inner, table, key))) ?? [],
  };
  const without = (verdict: RowPlan["verdict"]) => ({
    row: { ...known, verdict, expired: false, keptBy: [], family: [], resources: [] },
    blockers: [],
  });

  const [group] = await tx.rows<{ values: GroupValues }>(
    sql`select ${asTexts(groupColumns(rule))} as values from ${aliased(table)} where ${hasKeyIn(table, [key])}`,
  );
  if (!group) return without("not-found");
  const { groupSets, failures } = await settleGroups(inside(tx), rule, now, [{ ...group, size: 1 }]);
  const [[groupSet], [failure]] = [groupSets, failures];
  if (failure) throw failure.error;
  if (!groupSet) return without("switched-off");
  const facts = await readFacts(tx, groupSet, key);
  if (!facts) return without("not-found");

  const keptBy = writtenKeeps(rule)
    .map(describeKeep)
    .filter((_, index) => !facts.free[index]);
  const blockers = await blockersOf(tx, groupSet, key);
  const chosen = sql`_unblocked as (select * from ${rowSetByKey(table, [{ key }]).relation})`;
  const families = await ifAllowed(tx, "what the delete cascades to", (inner) =>
    countFamilies(inner, groupSet, chosen),
  );
  const impact = {
    rows: families?.rows ?? {},
    shared: families && rule.policy.onRequest ? await countShared(tx, rule, key) : undefined,
    resources: await countResources(tx, groupSet, chosen),
  };
  const row = {
    ...known,
    verdict: verdictOf(facts, keptBy, blockers),
    expired: !rule.policy.onRequest && facts.matched && facts.overdue,
    expiresAt: facts.expiresAt ?? undefined,
    keptBy,
    family: treeOf(rule, impact),
    resources: resourcesOf(rule, impact.resources).filter(({ count }) => count > 0),
  };
  return { row, blockers };
}

interface Facts {
  pending: boolean;
  matched: boolean;
  overdue: boolean;
  ready: boolean;
  /** For each keep rule: it does not hold. */
  free: boolean[];
  expiresAt: string | null;
}

async function readFacts(tx: Transaction, groupSet: GroupSet, key: string): Promise<Facts | undefined> {
  const { rule } = groupSet;
  const [facts] = await tx.rows<Facts>(sql`
    select (${isPending(groupSet)}) is true as pending, (${all([rule.where])}) is true as matched,
      (${isOverdue(groupSet)}) is true as overdue,
      (${all([rule.isReady?.(groupSet.now)])}) is true as ready, to_json(array[${list(notKept(groupSet))}]::boolean[]) as free,
      to_json(nullif(${dueSince(groupSet)}, 'infinity')) as "expiresAt"
    from ${sourceOf(groupSet)} where ${all([hasKeyIn(rule.table, [key]), isInGroup(groupSet)])}`);
  return facts;
}

function verdictOf(
  { pending, matched, overdue, ready }: Facts,
  keptBy: string[],
  blockers: Blocker[],
): RowPlan["verdict"] {
  if (!pending) return "finished";
  if (!matched) return "not-matched";
  if (!overdue) return "not-expired";
  if (keptBy.length > 0) return "kept";
  if (blockers.length > 0) return "blocked";
  return ready ? "due" : "awaits-notice";
}

/** A row is not blocked by what the same run takes. That needs all the expired rows, so it is tried alone first. */
async function blockersOf(tx: Transaction, own: GroupSet, key: string): Promise<Blocker[]> {
  const { rule, now } = own;
  const alone = await blockersBeside(tx, own, key, sql`false`);
  if (alone.length === 0 || !blocksItself(rule)) return alone;
  const { groupSets } = await settleGroups(inside(tx), rule, now, await readGroups(inside(tx), rule, {}));
  const whole = groupSets.find((each) => hasSameSteps(each, own)) ?? own;
  return blockersBeside(tx, whole, key, matches(whole));
}

/** What stays in the row's way when the rows that match `others` go too. */
async function blockersBeside(
  tx: Transaction,
  groupSet: GroupSet,
  key: string,
  others: SQL,
): Promise<Blocker[]> {
  const { table } = groupSet.rule;
  const found = await tx.rows<{ obstacle: number }>(sql`
    with recursive _matched as materialized (
      select * from ${rowSetByKey(table, [{ key }]).relation}
      union all
      select 1 + row_number() over (), ${column(table.name, "tableoid")}, ${column(table.name, "ctid")}
      from ${sourceOf(groupSet)} where ${others} and not ${hasKeyIn(table, [key])}),
    ${stuck(groupSet, { relation: sql`_matched` })}
    select _obstacle as obstacle from _stuck where _root = 1 order by 1`);
  const blockers: Blocker[] = [];
  for (const { obstacle } of found) blockers.push(await blockerOf(tx, groupSet, obstacle, 1));
  return blockers;
}
