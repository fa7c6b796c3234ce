import { setTimeout as sleep } from "node:timers/promises";
import { asFailure, RetentionError } from "../../core/errors.ts";
import { addCounts, chunks, groupBy } from "../../core/lists.ts";
import { handlerOf } from "../../policy/action.ts";
import { autocommit } from "../../postgres/client/database.ts";
import { RowFault } from "../../postgres/client/errors.ts";
import type { Candidate } from "../../postgres/rows.ts";
import { rowSetByKey } from "../../postgres/rows.ts";
import { stagesOf } from "../../rule/method.ts";
import { readNamed } from "../../rule/resources/references.ts";
import type { Item, Service } from "../../rule/resources/service.ts";
import type { GroupSet } from "../../rule/rule.ts";
import { bookTurn } from "../../state/quotas.ts";
import { type Claim, claim } from "../batch/claim.ts";
import { auditAhead, commitBatch } from "../batch/commit.ts";
import { divide, isolating, isTooLarge, withFamilyTimeout } from "../batch/isolate.ts";
import type { LargeRow } from "../job.ts";
import type { Doing, Outcome, RowFailure, Turn } from "../task.ts";
import { failuresOf, task } from "../task.ts";
import type { Calling, Ledger, RowTargets, Target } from "./plan.ts";
import { byCall, LISTING_MS, pack, summaryOf, targetsOf } from "./plan.ts";
import { spare } from "./spare.ts";

/** Calls leave a little after their turn, by varying amounts, so turns are spaced wider than the quota. */
const QUOTA_MARGIN = 1.25;

/** Reads what the rows name, lists folders and versions, and packs the calls into batches. It takes no lock. */
export async function planCalls(turn: Turn, input: Calling): Promise<Outcome> {
  const { engine, failed } = turn;
  const { groupSet, ledger } = input;
  const rows = input.rows.filter(({ key }) => !failed.has(key));
  const dividing = (by: LargeRow["by"], some: Candidate[]): Promise<Outcome> =>
    divide(turn, planCalls, { ...input, rows: some }, { groupSet, by, ledger });
  if (await isTooLarge(turn, groupSet, rows)) return dividing("family", rows);
  const named = await engine.database.transaction(
    (tx) => readNamed(tx, groupSet, rowSetByKey(groupSet.rule.table, rows), rows.length, ledger?.isDue),
    { revisits: true, autocommit: true },
  );
  if (!named) return dividing("resources", rows);

  const [planned, failedRows]: [RowTargets[], RowFailure[]] = [[], []];
  const until = Date.now() + LISTING_MS;
  for (const [index, row] of rows.entries()) {
    if (index > 0 && Date.now() > until) break;
    try {
      const targets = await targetsOf(engine.memory.clients, named[index] ?? []);
      planned.push({ row, named: summaryOf(named[index]), targets });
    } catch (error) {
      failedRows.push(...failuresOf(groupSet, [row], asFailure(error)));
    }
  }
  const { batches, large } = pack(groupSet, planned);
  const left = rows.slice(planned.length + failedRows.length);
  return {
    failedRows,
    next: [
      ...batches.map((batch) =>
        task(makeCalls, { groupSet, ledger, planned: batch, rows: batch.map(({ row }) => row) }),
      ),
      ...large.flatMap(({ row }) => turn.whenTooLarge?.({ groupSet, row, by: "resources", ledger }) ?? []),
      ...(left.length > 0 ? [task(planCalls, { ...input, rows: left })] : []),
    ],
  };
}

type Planned = Calling & { planned: RowTargets[] };

const makeCalls: Doing<Planned> = (turn, input) =>
  isolating(turn, input.groupSet, makeCalls, input, () => callAndCommit(turn, input));

/** Claims the rows, sees their database steps succeed, makes the calls, and commits the rows whose calls all succeeded. */
async function callAndCommit(
  turn: Turn,
  { rows, groupSet, ledger, planned: all }: Planned,
): Promise<Outcome> {
  const keys = new Set(rows.map(({ key }) => key));
  const planned = all.filter(({ row }) => keys.has(row.key));
  for (const { step, items } of callsFor(groupSet, planned))
    await waitForQuota(turn, step.service, items.length);

  return commitBatch(withFamilyTimeout(turn, groupSet, rows), async (tx, recorders) => {
    const { claimed, busy } = await claim(tx, stagesOf(groupSet).after, rows);
    const { ready, spared } = await spare(
      claimed,
      groupSet,
      await stillAsPlanned(claimed, groupSet, planned, ledger),
    );
    const going = await claimed.only(ready.map(({ row }) => row.key));
    const sparedBefore = (await ledger?.close(turn, going)) ?? 0;
    if (typeof sparedBefore !== "number") return { next: [sparedBefore] };

    // The database steps run ahead of the calls, so that a row which cannot be finished loses nothing.
    const { answers, acted } = await tx.savepoint(async (trial) => {
      const acted = await going.act(recorders, trial);
      await auditAhead(trial, turn, acted.intent);
      const answers = await send(turn, groupSet, ready);
      if (answers.failures.size === 0) return { answers, acted };
      await trial.rollback();
      return { answers };
    });
    const finished = await going.only(going.members.filter((key) => !answers.failures.has(key)));
    await ledger?.forget(turn, finished);
    const waiting = new Set(claimed.members);
    for (const key of going.members) waiting.delete(key);
    const { counts, intent } = acted ?? (await finished.act(recorders));
    return {
      intent,
      hasCalled: true,
      counts: addCounts(counts, answers.counts),
      rows: finished.counts(),
      resources: { ...answers.resources, spared: spared + sparedBefore },
      failedRows: [...answers.failures.values()],
      busy: [...busy, ...rows.filter(({ key }) => waiting.has(key))],
    };
  });
}

/** Those whose first stage is over, and that name just what the calls were planned for. */
async function stillAsPlanned(
  claimed: Claim,
  groupSet: GroupSet,
  planned: RowTargets[],
  ledger?: Ledger,
): Promise<RowTargets[]> {
  const { steps } = stagesOf(groupSet).before;
  const early = steps.length > 0 ? await claimed.matching(steps) : new Set();
  const named = await readNamed(claimed.tx, groupSet, claimed.rows, claimed.size, ledger?.isDue);
  if (!named) return [];
  const now = new Map(claimed.members.map((key, index) => [key, summaryOf(named[index])]));
  return planned.filter(({ row, named: then }) => now.get(row.key) === then && !early.has(row.key));
}

interface Call extends Pick<Target, "step" | "container"> {
  /** Each with the rows that name it. */
  items: { item: Item; owners: Candidate[] }[];
}

export function callsFor(groupSet: GroupSet, rows: RowTargets[]): Call[] {
  const ownerOf = new Map(rows.flatMap(({ row, targets }) => targets.map((target) => [target, row])));
  return byCall(groupSet, [...ownerOf.keys()]).flatMap(({ step, container, targets }) => {
    const owned = targets.flatMap((target) =>
      target.items.map((item) => ({ item, owner: ownerOf.get(target) })),
    );
    const distinct = [...groupBy(owned, ({ item }) => JSON.stringify(item)).values()].flatMap((same) =>
      same.slice(0, 1).map(({ item }) => ({ item, owners: same.flatMap(({ owner }) => owner ?? []) })),
    );
    return chunks(distinct, step.service.itemsPerCall).map((items) => ({ step, container, items }));
  });
}

interface Answers {
  resources: { deleted: number; gone: number };
  /** The same, from the services that can tell the two apart. */
  counts: Record<string, number>;
  /** By each row's key. */
  failures: Map<string, RowFailure>;
}

/** Makes the calls in the order of the actions. Once a row has failed, nothing more that it names is deleted. */
export async function send({ engine }: Turn, groupSet: GroupSet, rows: RowTargets[]): Promise<Answers> {
  const empty = rows.flatMap(({ targets }) => targets).filter(({ items }) => items.length === 0);
  const answers: Answers = { resources: { deleted: 0, gone: empty.length }, counts: {}, failures: new Map() };
  for (const { step, container, items } of callsFor(groupSet, rows)) {
    const asked = items.filter(({ owners }) => !owners.some(({ key }) => answers.failures.has(key)));
    if (asked.length === 0) continue;
    const deletions = await step.service
      .remove(
        engine.memory.clients,
        container,
        asked.map(({ item }) => item),
      )
      .catch((thrown: unknown) => {
        const error = asFailure(thrown);
        if (asked.length > 1 && step.service.malformed?.includes(error.code ?? ""))
          throw new RowFault(error.message);
        return asked.map(() => error);
      });
    for (const [index, { owners }] of asked.entries()) {
      const deletion = deletions[index] ?? new RetentionError("transient", "The store gave no answer for it");
      if (deletion instanceof RetentionError) {
        for (const failure of failuresOf(groupSet, owners, deletion))
          answers.failures.set(failure.row.key, failure);
        continue;
      }
      answers.resources[deletion] += 1;
      const told = { found: Number(deletion === "deleted"), missing: Number(deletion === "gone") };
      if (step.service.tellsMissing) answers.counts = addCounts(answers.counts, told);
      if (handlerOf(step.action)) answers.counts = addCounts(answers.counts, { called: 1 });
    }
  }
  return answers;
}

/** Outside the transaction, so that no row stays locked meanwhile. */
export async function waitForQuota({ engine }: Turn, { quota }: Service, items: number): Promise<void> {
  const spacingMs = quota ? (QUOTA_MARGIN * 1000 * (quota.countsItems ? items : 1)) / quota.perSecond : 0;
  if (quota && spacingMs >= 1)
    await sleep(await autocommit(engine.database, (tx) => bookTurn(tx, quota.name, spacingMs)));
}
