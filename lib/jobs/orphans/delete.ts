import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import { chunks } from "../../core/lists.ts";
import type { Job } from "../../engine/job.ts";
import { deleteMarked } from "../../engine/outside/marked.ts";
import { findNamers } from "../../engine/outside/spare.ts";
import type { Effect } from "../../engine/task.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { rowSetOf } from "../../postgres/rows.ts";
import { unionAll } from "../../postgres/sql.ts";
import { WHOLE_TABLE } from "../../rule/groups.ts";
import { namedAmong } from "../../rule/resources/keys-named.ts";
import { resourceId } from "../../rule/resources/references.ts";
import type { Resource } from "../../rule/resources/service.ts";
import type { Sharing } from "../../rule/resources/survivors.ts";
import { markDigest } from "../../rule/row-marks.ts";
import type { Rule } from "../../rule/rule.ts";
import { wholeRule } from "../../rule/rule.ts";
import { readCopies } from "../../saved/copies.ts";
import { keysSavedIn } from "../../saved/deferred.ts";
import type { DigestRange } from "../../state/marks.ts";
import { inSet, thingsOf } from "../../state/marks.ts";
import { marks } from "../../state/schema.ts";
import type { Slice } from "../../state/types.ts";
import type { Sweep } from "./compare.ts";

const LOOKS_AT_ONCE = 16;

export function deleteOrphans(job: Job, sweep: Sweep, isDue: SQL, range: Slice & DigestRange): Promise<void> {
  const { rule, set, step } = sweep;

  /** A restore moves a row out of the saved ones, and a delete into them, so those are read before the live rows and after. */
  async function findLastNamers(tx: Transaction, wanted: Resource[]): Promise<Map<string, Sharing>> {
    const spared = [...(await changed(tx, job, sweep, wanted)), ...(await namedBySaved(tx, rule, wanted))];
    const live = await findNamers({ tx, rows: rowSetOf([]) }, wholeRule(rule), step.store, wanted);
    spared.push(...(await namedBySaved(tx, rule, wanted)));
    return new Map([...live, ...spared.map((each): [string, Sharing] => [resourceId(each), "named"])]);
  }

  const effectOf = (deleted: number): Effect => ({
    rows: new Map([[{ ...WHOLE_TABLE, newest: [] }, deleted]]),
    removed: deleted,
  });
  return deleteMarked(job, { set, isDue, step, findNamers: findLastNamers, effectOf }, range);
}

/** Those that are no longer what was marked. */
async function changed(
  tx: Transaction,
  { engine }: Job,
  { set, inventory }: Sweep,
  wanted: Resource[],
): Promise<Resource[]> {
  const marked = await tx.rows<{ name: string; state: string }>(sql`select name, state from ${marks}
    where ${inSet(set)} and digest = any(array(select ${markDigest(sql`_container`, sql`_name`)} from ${thingsOf(wanted)}))`);
  const states = new Map(marked.map(({ name, state }) => [name, state]));

  const found: Resource[] = [];
  for (const some of chunks(wanted, LOOKS_AT_ONCE)) {
    const seen = await Promise.all(some.map(({ name }) => inventory.look(engine.memory.clients, name)));
    found.push(
      ...some.filter(
        ({ name }, index) => `${seen[index]?.version?.at} ${seen[index]?.version?.tag}` !== states.get(name),
      ),
    );
  }
  return found;
}

async function namedBySaved(tx: Transaction, rule: Rule, wanted: Resource[]): Promise<Resource[]> {
  const copies = await readCopies(tx, rule.catalog.within(tx));
  const queries = rule.resourceColumns.flatMap((source) => {
    const keys = keysSavedIn(copies, source);
    return keys
      ? sql`select _container as container, _name as name from (${namedAmong(thingsOf(wanted), keys, source)}) as _named`
      : [];
  });
  return queries.length > 0 ? tx.rows<Resource>(unionAll(queries)) : [];
}
