import { setTimeout as sleep } from "node:timers/promises";
import { asFailure, RetentionError } from "../../core/errors.ts";
import { addCounts, chunks, groupBy } from "../../core/lists.ts";
import { withFamilyTimeout } from "../../jobs/large-row/large.ts";
import { RowFault } from "../../postgres/client/errors.ts";
import type { Candidate } from "../../postgres/rows.ts";
import { readNamed } from "../../rule/resources/references.ts";
import type { Item, Service } from "../../rule/resources/service.ts";
import type { GroupSet } from "../../rule/rule.ts";
import { forgetPartial, notePartial } from "../../state/partial.ts";
import { bookTurn } from "../../state/quotas.ts";
import { type Claim, claim } from "../batch/claim.ts";
import { auditAhead, commitBatch } from "../batch/commit.ts";
import { failuresOf, type Outcome, type RowFailure, type TaskOf, type Turn } from "../worker/task.ts";
import type { Ledger } from "./ledger.ts";
import { confirmSpared } from "./ledger.ts";
import { byCall, type RowTargets, summaryOf, type Target } from "./rounds.ts";
import { spare } from "./spare.ts";
import { stagesOf } from "./stages.ts";

/** Calls leave a little after their turn, by varying amounts, so turns are spaced wider than the quota. */
const QUOTA_MARGIN = 1.25;

/** One round: claims its rows, sees their database steps succeed, makes the calls, and commits the rows that are through. */
export async function makeCalls(turn: Turn, task: TaskOf<"calls">): Promise<Outcome> {
  const {
    groupSet,
    rounds: [round, ...laterRounds],
  } = task;
  const keys = new Set(task.rows.map(({ key }) => key));
  const planned = round?.rows.filter(({ row }) => keys.has(row.key)) ?? [];
  for (const { step } of callsFor(groupSet, planned)) await waitForQuota(turn, step.service);
  const isLast = laterRounds.length === 0;

  return commitBatch(withFamilyTimeout(turn, groupSet, task.rows), async (tx, recorders) => {
    const { claimed, busy } = await claim(tx, stagesOf(groupSet).after, task.rows);
    const { ready, spared } = await spare(
      claimed,
      groupSet,
      await stillAsPlanned(claimed, groupSet, planned, task.ledger),
    );
    const going = await claimed.only(ready.map(({ row }) => row.key));
    const { ledger } = task;
    const confirmed = ledger && isLast ? await confirmSpared(going, groupSet, ledger) : 0;
    if (ledger && confirmed === undefined) {
      const again = { ...ledger, listings: ledger.listings + 1 };
      return { next: [{ kind: "page", rows: task.rows, groupSet, ledger: again, mayList: false }] };
    }

    // The database steps run ahead of the calls, so that a row which cannot be finished loses nothing.
    const { answers, acted } = await tx.savepoint(async (trial) => {
      const acted = round?.isFirst || isLast ? await going.act(recorders, trial) : {};
      await auditAhead(trial, turn, acted.intent);
      const answers = await send(turn, groupSet, ready);
      if (isLast && answers.failures.size === 0) return { answers, acted };
      await trial.rollback();
      return { answers };
    });
    const served = going.members.filter((key) => !answers.failures.has(key));
    const finished = await going.only(isLast ? served : []);
    // A protection may come between the rounds.
    for (const row of !isLast && answers.resources.deleted > 0 ? task.rows : [])
      await notePartial(tx, turn.run.id, turn.rule, row, true);
    if (ledger && !turn.part) await forgetPartial(tx, turn.rule, finished.members);
    const waiting = new Set(claimed.members);
    for (const key of going.members) waiting.delete(key);
    const { counts, intent } = acted ?? (await finished.act(recorders));
    return {
      intent,
      counts: addCounts(counts, answers.counts),
      rows: finished.counts(),
      resources: { ...answers.resources, spared: spared + (confirmed ?? 0) },
      failedRows: [...answers.failures.values()],
      busy: [...busy, ...task.rows.filter(({ key }) => waiting.has(key))],
      next: !isLast && served.length > 0 ? [{ ...task, rounds: laterRounds }] : [],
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
    }
  }
  return answers;
}

/** Outside the transaction, so that no row stays locked meanwhile. */
export async function waitForQuota({ engine }: Turn, { quota }: Service): Promise<void> {
  if (!quota) return;
  const spacingMs = (QUOTA_MARGIN * 1000) / quota.callsPerSecond;
  await sleep(await engine.database.transaction((tx) => bookTurn(tx, quota.name, spacingMs)));
}
