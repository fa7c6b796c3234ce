import { sql } from "drizzle-orm";
import { groupBy } from "../../core/lists.ts";
import type { OrphanCounts, OrphanPlan, SearchReport } from "../../core/results.ts";
import { readAllowance } from "../../engine/allowance.ts";
import type { Engine } from "../../engine/engine.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { search } from "../../postgres/search.ts";
import { texts } from "../../postgres/sql.ts";
import type { Listed } from "../../rule/resources/service.ts";
import { subjectOfRule } from "../../rule/rule.ts";
import { hasEverDeleted } from "../../state/history.ts";
import { inSet } from "../../state/marks.ts";
import { mayRead } from "../../state/migrate.ts";
import type { Budget } from "../../state/schema.ts";
import { marks } from "../../state/schema.ts";
import type { Sweep } from "./compare.ts";
import { compare, EXAMPLES, readStretch, requireUnderstood } from "./compare.ts";
import { MOST_NEEDLES, NOTHING_FOUND, needlesFor, tablesToSearch, withHits } from "./mentions.ts";
import { holdsOf, isOldEnough, NO_ORPHANS, periodOf, withStretch } from "./verdict.ts";

export interface OrphansPreview {
  orphans: OrphanPlan;
  holds: Budget[];
  search?: SearchReport;
}

/** An audit in both directions. It lists the store as a run does, and writes nothing. Undefined where a lookup switches the policy off. */
export async function previewOrphans(
  { database, memory }: Engine,
  sweep: Sweep,
  now: string,
  onSearch?: (share: number) => void,
): Promise<OrphansPreview | undefined> {
  const { rule, set, orphans } = sweep;
  const period = await periodOf(database, rule.policy);
  if (!period) return undefined;
  await database.transaction((tx) => requireUnderstood(tx, sweep));
  const hasState = await database.transaction((tx) => mayRead(tx, "marks"));

  async function dueAmong(tx: Transaction, unnamed: Listed[]): Promise<Listed[]> {
    const old = await tx.rows<{ name: string; state: string }>(sql`select name, state from ${marks}
      where ${inSet(set)} and ${isOldEnough(now, period ?? "")} and name in (select unnest(${texts(unnamed.map(({ name }) => name))}))`);
    const states = new Map(old.map(({ name, state }) => [name, state]));
    return unnamed.filter(
      ({ name, version }) =>
        states.has(name) && (!version || states.get(name) === `${version.at} ${version.tag}`),
    );
  }

  let [counts, sample]: [OrphanCounts, Listed[]] = [NO_ORPHANS, []];
  const examples: OrphanPlan["examples"] = { unnamed: [], missing: [] };
  let after: string | undefined;
  do {
    const stretch = await readStretch(memory.clients, sweep, after);
    const comparison = await database.transaction((tx) => compare(tx, sweep, stretch), { repeatable: true });
    const due = hasState ? await database.transaction((tx) => dueAmong(tx, comparison.unnamed)) : [];

    counts = withStretch(counts, stretch, comparison, due);
    sample = fromEachFolder([...due, ...sample, ...comparison.unnamed]);
    examples.unnamed = [
      ...examples.unnamed,
      ...comparison.unnamed.slice(0, EXAMPLES).map(({ name }) => name),
    ].slice(0, EXAMPLES);
    examples.missing = [...examples.missing, ...comparison.missingExamples].slice(0, EXAMPLES);
    after = stretch.last;
  } while (after !== undefined);

  const store = subjectOfRule(rule);
  const hasDeleted = hasState && (await database.transaction((tx) => hasEverDeleted(tx, set.policy, store)));
  const holds = rule.guard ? holdsOf(await readAllowance(database, rule.guard), counts, hasDeleted) : [];
  if (!onSearch) return { orphans: { ...counts, store, examples }, holds };

  // All that is unnamed, so that a forgotten column shows on the first day, and not a week later.
  let found = NOTHING_FOUND;
  const tables = sample.length > 0 ? await database.transaction((tx) => tablesToSearch(tx, sweep)) : [];
  for await (const searched of search(
    database,
    tables,
    needlesFor(
      orphans.prefix,
      sample.map(({ name }) => name),
    ),
  )) {
    found = withHits(found, searched);
    onSearch(searched.share);
  }
  return { orphans: { ...counts, store, examples }, holds, search: found };
}

function fromEachFolder(things: Listed[]): Listed[] {
  const folders = groupBy(new Set(things), ({ name }) => name.slice(0, name.lastIndexOf("/") + 1));
  const ranked = [...folders.values()].flatMap((own) => own.map((thing, rank) => ({ thing, rank })));
  return ranked
    .sort((a, b) => a.rank - b.rank)
    .slice(0, MOST_NEEDLES)
    .map(({ thing }) => thing);
}
