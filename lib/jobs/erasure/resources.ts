import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import { sum } from "../../core/lists.ts";
import { formatNumber } from "../../core/words.ts";
import type { Job } from "../../engine/job.ts";
import type { Policy } from "../../policy/types.ts";
import { namesIn } from "../../policy/values/fragment.ts";
import { columnsNamed } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { aliased, unionAll } from "../../postgres/sql.ts";
import { bindPolicy } from "../../rule/bind.ts";
import { isAsked } from "../../rule/erasure/person.ts";
import { holderOf, keysNamedBy, namedAmong } from "../../rule/resources/keys-named.ts";
import type { MarkSet } from "../../rule/row-marks.ts";
import { markDigest } from "../../rule/row-marks.ts";
import type { OutsideStep, Rule } from "../../rule/rule.ts";
import type { Copies } from "../../saved/copies.ts";
import { readCopies } from "../../saved/copies.ts";
import { deferredBy, keysSavedIn, readDeferred } from "../../saved/deferred.ts";
import type { Marked } from "../../state/marks.ts";
import { hasDigestIn, inSet, marking } from "../../state/marks.ts";
import { marks } from "../../state/schema.ts";
import { deleteDeferred } from "../resources/index.ts";
import { deletingSteps, stepFor } from "../resources/owners.ts";
import { asRemembered, called, gone } from "./marks.ts";
import type { Search } from "./purge.ts";
import { markKey } from "./purge.ts";
import { addToReceipt } from "./requests.ts";
import type { Tracing } from "./trails.ts";
import { personOf } from "./trails.ts";

/*
 * Objects that no live row of the person leads to: those that wait for an undo to end, and those that only the key names.
 * The request makes their marks its own, deletes them at once, and stays open while one is left.
 */

const isOf = (requestId: string): SQL => sql`run_id = ${requestId}::uuid`;

/** A set of marks, and a rule that can carry it out. */
interface Owner {
  rule: Rule;
  step: OutsideStep;
  set: MarkSet;
}

export async function ownersOf(tx: Transaction, { rule: own }: Tracing, which?: SQL): Promise<Owner[]> {
  const sets = await readDeferred(tx, which);
  const policies = own.file.policies.map((policy): Policy => ({ ...policy, servesErasure: true }));
  const rules = [own];
  for (const policy of sets.length > 0
    ? policies.filter(({ onRequest, orphans }) => !onRequest && !orphans)
    : []) {
    const { rule } = await bindPolicy(tx, own.catalog.within(tx), own.file, policy);
    if (rule) rules.push(rule);
  }
  return sets.flatMap(({ policy, kind, subject }) => {
    const set = { policy, kind, subject };
    return rules
      .flatMap((rule) => [stepFor(rule, set) ?? []].flat().map((step) => ({ rule, step, set })))
      .slice(0, 1);
  });
}

/** Does the purge, and takes over the marks that the saved rows named before it and no longer do. */
export async function withMarksTakenOver(
  tx: Transaction,
  requestId: string,
  owners: Owner[],
  { trail, copies }: Search,
  purging: () => Promise<number>,
): Promise<number> {
  const namedBy = (saved: Copies[], { rule, step, set }: Owner): SQL => {
    const waiting = sql`(select container as _container, name as _name from ${marks} where ${inSet(set)}) as _things`;
    const queries = rule.resourceColumns
      .filter(({ store }) => store === step.store)
      .flatMap((source) => {
        const keys = keysSavedIn(saved, source);
        return keys
          ? sql`select ${markDigest(sql`_container`, sql`_name`)} as digest from (${namedAmong(waiting, keys, { ...source, folders: false })}) as _named`
          : [];
      });
    return unionAll([...queries, sql`select null::uuid as digest where false`]);
  };

  const theirs: Copies = { ...copies, matching: (as) => copies.matching(as, trail.condition) };
  const concerned = owners.filter(({ step }) =>
    step.columns.some((source) => holderOf(source) === trail.table),
  );
  const before = await Promise.all(concerned.map((owner) => tx.rows<Marked>(namedBy([theirs], owner))));
  const purged = await purging();

  for (const [index, owner] of concerned.entries()) {
    const named = before[index] ?? [];
    if (named.length === 0) continue;
    const left = await readCopies(tx, owner.rule.catalog.within(tx), { onlyRestorable: true });
    await tx.affect(sql`update ${marks} set run_id = ${requestId}::uuid, due_at = now()
      where ${inSet(owner.set)} and ${hasDigestIn(named)} and (digest in (${namedBy(left, owner)})) is not true`);
  }
  return purged;
}

/** Where the person's row has gone already, what its key alone names, such as a folder, is still to be deleted. */
export async function markFromKey(tx: Transaction, requestId: string, tracing: Tracing): Promise<void> {
  const { rule, key, marks: known } = tracing;
  const { table } = rule;
  const isOwed = sql`select where not exists (select from ${aliased(table)} where ${isAsked(table, [key])})
    and not ${known.isGiven(gone(table))} and not ${known.isGiven(called(table))}`;
  const steps = deletingSteps(rule).filter(({ join, below }) => !join && (!below || below.via.includes(0)));
  if (steps.length === 0 || (await tx.rows(isOwed)).length === 0) return;

  for (const step of steps) {
    for (const source of step.columns.filter(({ store }) => store === step.store)) {
      // An expression over a column that is not known could name something else, such as a default.
      if (!columnsNamed(table, namesIn(source.written)).every((each) => table.key.includes(each.name)))
        continue;
      const things = sql`(select _container, convert_from(_key, 'UTF8') as _name, null::text as _state
        from (${keysNamedBy({ ...source, urls: [] }, asRemembered(known, personOf(tracing)))}) as _keys where _container is not null) as _things`;
      await tx.affect(
        marking(deferredBy(step, rule.policy.name), requestId, things, sql`now()`, sql`due_at = now()`),
      );
    }
  }
  await markKey(tx, tracing, called(table));
}

const EVERY_DIGEST = {
  kind: "requests",
  from: "00000000-0000-0000-0000-000000000000",
  to: "ffffffff-ffff-ffff-ffff-ffffffffffff",
};

export async function deleteTakenOver(job: Job, requestId: string, tracing: Tracing): Promise<void> {
  for (const { rule, step, set } of await job.engine.database.transaction((tx) =>
    ownersOf(tx, tracing, isOf(requestId)),
  ))
    await deleteDeferred(
      { ...job, onBatch: (tx, counts) => addToReceipt(tx, requestId, counts) },
      rule,
      step,
      set,
      isOf(requestId),
      EVERY_DIGEST,
    );
}

export async function stillWaiting(tx: Transaction, requestId: string): Promise<string[]> {
  const count = sum((await readDeferred(tx, isOf(requestId))).map((set) => set.count));
  return count > 0
    ? [`${formatNumber(count)} objects, faces or collections of the person are not deleted yet.`]
    : [];
}
