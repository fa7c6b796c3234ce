import { asFailure } from "../../core/errors.ts";
import { wait } from "../../core/limits.ts";
import { chunks } from "../../core/lists.ts";
import { claim, withoutFamily } from "../../engine/batch/claim.ts";
import { commitBatch, rehearse } from "../../engine/batch/commit.ts";
import { isolating, withFamilyTimeout } from "../../engine/batch/isolate.ts";
import type { LargeRow } from "../../engine/job.ts";
import { planCalls, send, waitForQuota } from "../../engine/outside/calls.ts";
import type { Ledger, Target } from "../../engine/outside/plan.ts";
import { LISTING_MS, targetsOf } from "../../engine/outside/plan.ts";
import { spare } from "../../engine/outside/spare.ts";
import { LAST_TIMEOUT_MS } from "../../engine/sizing.ts";
import type { Doing, Outcome, SomeRows, Turn } from "../../engine/task.ts";
import { failuresOf, settleNow, task } from "../../engine/task.ts";
import type { Candidate } from "../../postgres/rows.ts";
import { stagesOf } from "../../rule/method.ts";
import { lockNaming } from "../../rule/resources/page-locks.ts";
import { referencesQuery, resourceId } from "../../rule/resources/references.ts";
import { callsAtOnce, type GroupSet, hasSameSteps, type OutsideStep } from "../../rule/rule.ts";
import {
  addDue,
  type Due,
  forgetPartial,
  isStillDue,
  markDue,
  notePartial,
  readDue,
} from "../../state/partial.ts";
import type { LedgerPlace } from "./ledger.ts";
import { confirmSpared, nameOf } from "./ledger.ts";
import type { FamilyWatch } from "./watch.ts";

/*
 * A row that names more than one transaction can delete. All that it names is listed once, in the database, and ticked
 * off a page at a time. What is then still due, because it has arrived since, goes with the row in the usual way.
 */

/** Some resources that are due, and the calls that are still to make for them. */
export interface Page {
  step: OutsideStep;
  due: Due[];
  calls: Target[][];
}

/** A family that gains resources faster than they go must not keep its job for ever. */
const MOST_LISTINGS = 5;
const BUSY_WAIT_MS = 100;
const MOST_BUSY_TRIES = 20;

/** Deletes the next page of what one row names, or reads that page, or with `mayList`, lists it all. */
interface Paging extends SomeRows {
  groupSet: GroupSet;
  place: LedgerPlace;
  page?: Page;
  mayList: boolean;
  tries?: number;
  watch: FamilyWatch;
}

/** Nothing is listed until what an earlier attempt has ticked off is known to leave too much. */
export async function openLedger(
  turn: Turn,
  { groupSet, row, watch }: LargeRow & { watch: FamilyWatch },
): Promise<Outcome> {
  const id = await turn.engine.database.transaction((tx) =>
    notePartial(tx, turn.run.id, turn.rule, row, false),
  );
  return {
    next: [task(takePage, { rows: [row], groupSet, place: { id, listings: 0 }, mayList: false, watch })],
  };
}

function ledgerOf(input: Paging, row: Candidate): Ledger {
  const { groupSet, place } = input;
  const again = task(takePage, { ...input, place: { ...place, listings: place.listings + 1 } });
  return {
    isDue: (step) => isStillDue(place.id, nameOf(step, row)),
    close: async (_turn, going) => (await confirmSpared(going, groupSet, place)) ?? again,
    forget: ({ rule, part }, { tx, members }) => forgetPartial(tx, rule, part ? [] : members),
    relist: task(takePage, { ...input, mayList: true }),
  };
}

const takePage: Doing<Paging> = (turn, input) =>
  input.watch.whileUnblocked(turn, input.rows, () =>
    isolating(turn, input.groupSet, takePage, input, () => goOn(turn, input)),
  );

/** What an earlier attempt listed and left comes first. */
async function goOn(turn: Turn, input: Paging): Promise<Outcome> {
  const {
    rows: [row],
    groupSet: planned,
    place,
  } = input;
  if (!row || turn.failed.has(row.key)) return {};
  const {
    groupSets: [now],
    failedGroups,
  } = await settleNow(turn, [{ values: row.group, size: 1 }]);
  if (!now || !hasSameSteps(now, planned)) return { failedGroups, busy: [row] };
  const groupSet = { ...now, rule: turn.part?.rule ?? planned.rule, steps: planned.steps };
  if (place.listings > MOST_LISTINGS) return { busy: [row] };
  if (input.page) return deletePage(turn, groupSet, input, row, input.page);

  for (const step of groupSet.steps.filter(callsAtOnce)) {
    const due = await turn.engine.database.transaction((tx) =>
      readDue(tx, place.id, nameOf(step, row), step.service.itemsPerCall),
    );
    if (due.length === 0) continue;
    return pageOf(turn, step, due).then(
      (page) => ({ next: [task(takePage, { ...input, page, mayList: false })] }),
      (error: unknown) => ({ failedRows: failuresOf(groupSet, [row], asFailure(error)) }),
    );
  }
  if (!input.mayList)
    return { next: [task(planCalls, { rows: [row], groupSet, ledger: ledgerOf(input, row) })] };
  return list(turn, groupSet, input, row);
}

/** With the whole family locked and tested, and the database steps tried, so that a row which cannot be finished loses nothing. */
function list(turn: Turn, groupSet: GroupSet, input: Paging, row: Candidate): Promise<Outcome> {
  const { place } = input;
  return commitBatch(
    withFamilyTimeout({ ...turn, timeoutMs: LAST_TIMEOUT_MS }, groupSet, [row]),
    async (tx) => {
      const { claimed, busy } = await claim(tx, stagesOf(groupSet).after, [row]);
      if (claimed.size === 0) return { busy };
      const rehearsed = await rehearse(turn, claimed);
      for (const step of groupSet.steps.filter(callsAtOnce))
        await addDue(tx, place.id, nameOf(step, row), referencesQuery(step, claimed.rows));
      return {
        size: 1,
        rehearsed: turn.part ? undefined : rehearsed,
        next: [
          task(takePage, { ...input, mayList: false, place: { ...place, listings: place.listings + 1 } }),
        ],
      };
    },
  );
}

/** Lists folders and versions, for as many as a short while allows. */
async function pageOf({ engine }: Turn, step: OutsideStep, due: Due[]): Promise<Page> {
  const until = Date.now() + LISTING_MS;
  const targets: Target[] = [];
  for (const { container, name } of due) {
    if (targets.length > 0 && Date.now() > until) break;
    targets.push(...(await targetsOf(engine.memory.clients, [{ container, name, step, isName: true }])));
  }
  const singles = targets.flatMap((target) =>
    target.items.length > 0 ? target.items.map((item) => ({ ...target, items: [item] })) : [target],
  );
  return { step, due: due.slice(0, targets.length), calls: chunks(singles, step.service.itemsPerCall) };
}

/** Makes one call, with the policy's row locked and tested, and each row from there down to those that name the resources. */
async function deletePage(
  turn: Turn,
  groupSet: GroupSet,
  input: Paging,
  row: Candidate,
  page: Page,
): Promise<Outcome> {
  const { place, tries = 0 } = input;
  const {
    step,
    calls: [targets = [], ...later],
  } = page;
  const again: Outcome =
    tries < MOST_BUSY_TRIES ? { next: [task(takePage, { ...input, tries: tries + 1 })] } : { busy: [row] };
  if (tries > 0) await wait(BUSY_WAIT_MS, turn.limits);
  await waitForQuota(turn, step.service, targets.length);

  return commitBatch(turn, async (tx) => {
    const { claimed, busy } = await claim(tx, withoutFamily(groupSet), [row]);
    if (claimed.size === 0) return busy.length > 0 ? again : {};
    const items = targets.flatMap(({ container, items }) =>
      items.map(({ key }) => ({ container, name: key })),
    );
    const hindrance = await lockNaming(claimed, groupSet, step, items);
    if (hindrance) return hindrance === "busy" ? again : { stop: "done" };
    const {
      ready: [ready],
      isNamed,
    } = await spare(claimed, groupSet, [{ row, named: "", targets }]);
    if (!ready) return again;

    const ours = ready.targets.filter(isNamed);
    const answers = await send(turn, groupSet, [{ ...ready, targets: ours }]);
    if (answers.resources.deleted > 0) await notePartial(tx, turn.run.id, groupSet.rule, row, true);
    if (answers.failures.size > 0)
      return {
        counts: answers.counts,
        resources: { ...answers.resources, spared: 0 },
        failedRows: [...answers.failures.values()],
      };

    const idsOf = (some: Target[]): Set<string> => new Set(some.map(resourceId));
    const [asked, left, sent] = [idsOf(targets), idsOf(ready.targets), idsOf(ours)];
    const stateOf = ({ state, ...resource }: Due): Due["state"] => {
      const id = resourceId(resource);
      if (!asked.has(id) || sent.has(id)) return state;
      if (left.has(id)) return "unnamed";
      // Its name alone cannot confirm that a folder is spared in part, so that is settled by this second look.
      return step.columns[0]?.folders && ["again", "done"].includes(state) ? "done" : "spared";
    };
    const due = page.due.map((each) => ({ ...each, state: stateOf(each) }));
    const spared = due.filter(
      ({ state }, index) => state === "done" && page.due[index]?.state === "again",
    ).length;
    if (later.length === 0)
      await markDue(
        tx,
        place.id,
        due.map((each) => (["due", "again"].includes(each.state) ? { ...each, state: "done" } : each)),
      );
    return {
      size: targets.length,
      counts: answers.counts,
      resources: { ...answers.resources, spared },
      next: [
        task(takePage, {
          ...input,
          tries: 0,
          page: later.length > 0 ? { step, due, calls: later } : undefined,
        }),
      ],
    };
  });
}
