import type { OpenRequests } from "../core/receipts.ts";
import type { LoggedError, PastRun, Pause, PolicyReport, Selection } from "../core/results.ts";
import type { Engine } from "../engine/engine.ts";
import { countOpen } from "../jobs/erasure/requests.ts";
import { countUnanswered } from "../jobs/hand-off/index.ts";
import { waitingResources } from "../jobs/resources/owners.ts";
import { archiveOf } from "../policy/action.ts";
import type { Policy, PolicyFile } from "../policy/types.ts";
import { nextDue, scheduleOf } from "../policy/values/schedule.ts";
import type { Transaction } from "../postgres/client/database.ts";
import { report } from "../run/report.ts";
import { selectPolicies } from "../run/select.ts";
import { readWaiting } from "../saved/waiting.ts";
import { schemaExists } from "../state/migrate.ts";
import * as history from "../state/past-runs.ts";
import type { LeftPause } from "../state/pauses.ts";
import { inheritedPause, readLeftPauses } from "../state/pauses.ts";
import type { Concern, PolicyHealth, StatusReport } from "./health.ts";

const RECENT_RUNS = 10;
const SCOPED_RUNS = 5;

/** Longer than a job's retries take, and than a scheduler may start late. */
const GRACE_MS = 3_600_000;

export async function status(engine: Engine, selection: Selection = {}): Promise<StatusReport> {
  const policies = selectPolicies(engine.file, { policies: selection.policies });
  const { now, recent, records, otherPauses } = await engine.database.transaction(
    (tx) => readRecords(tx, engine.file, policies),
    {
      readOnly: true,
    },
  );

  const openRequests = await engine.database.transaction(
    (tx) => countOpen(tx, engine.file, selection.policies),
    {
      readOnly: true,
    },
  );
  const reports = new Map<string, PolicyReport[]>();
  const named = [...recent, ...records.flatMap(({ full, scoped }) => (full ? [full, ...scoped] : scoped))];
  for (const runId of new Set(named.map((run) => run.runId))) {
    reports.set(runId, (await report(engine.database, runId)).policies);
  }
  const partsOf = (run: PastRun, wanted: Policy[]): PolicyReport[] =>
    (reports.get(run.runId) ?? []).filter((part) => wanted.some(({ name }) => name === part.name));

  const health = records.map(
    ({ policy, full, scoped, activeAt, pause, lastError, hasActed, unanswered }): PolicyHealth => {
      const withPart = (run: PastRun) => partsOf(run, [policy]).map((part) => ({ ...run, ...part }));
      const [lastRun] = full ? withPart(full) : [];
      const open = openRequests.find((each) => each.policy === policy.name);
      const lookedAt = lastRun?.startedAt ?? open?.since;
      const facts = {
        name: policy.name,
        disabled: policy.enabled === false || (policy.enabled !== true && lastRun?.status === "disabled"),
        pause,
        lastRun,
        dueAt: lookedAt && nextDue(scheduleOf(engine.file, policy), lookedAt),
        ...(unanswered && { unanswered }),
        activeAt: lastRun?.finished === false ? (activeAt ?? lastRun.startedAt) : undefined,
        scopedRuns: scoped.flatMap(withPart),
        lastError,
      };
      const ofRuns = policy.enabled === false ? [] : concernsOf(facts, now, hasActed);
      return { ...facts, concerns: policy.onRequest ? concernsOfErasure(ofRuns, open, now) : ofRuns };
    },
  );
  const shipping = engine.file.policies.filter((policy) => policy.enabled !== false && archiveOf(policy));
  const isSelected = ({ policy }: { policy: string }): boolean =>
    !selection.policies?.length || policies.some(({ name }) => name === policy);
  const resources = (
    await engine.database.transaction((tx) => waitingResources(tx, engine.file), { readOnly: true })
  ).filter(isSelected);
  const waiting = (await engine.database.transaction(readWaiting, { readOnly: true }))
    .filter(isSelected)
    .map((each) => ({ ...each, stranded: !shipping.some(({ name }) => name === each.policy) }));
  return {
    healthy:
      health.every(({ concerns }) => concerns.length === 0) &&
      ![...waiting, ...resources].some(({ stranded }) => stranded) &&
      openRequests.every(({ stranded }) => stranded === 0),
    now,
    policies: health,
    otherPauses,
    openRequests,
    ...(waiting.length > 0 && { waitingForArchive: waiting }),
    ...(resources.length > 0 && { waitingResources: resources }),
    runs: recent.map((run) => ({ ...run, policies: partsOf(run, policies) })),
  };
}

interface PolicyHistory {
  policy: Policy;
  full?: PastRun;
  scoped: PastRun[];
  activeAt?: string;
  pause?: Pause;
  lastError?: LoggedError;
  hasActed?: boolean;
  unanswered?: number;
}

async function readRecords(
  tx: Transaction,
  file: PolicyFile,
  policies: Policy[],
): Promise<{ now: string; recent: PastRun[]; records: PolicyHistory[]; otherPauses: LeftPause[] }> {
  const now = await history.databaseTime(tx);
  if (!(await schemaExists(tx))) {
    return { now, recent: [], otherPauses: [], records: policies.map((policy) => ({ policy, scoped: [] })) };
  }
  const otherPauses = await readLeftPauses(tx, file);
  const records: PolicyHistory[] = [];
  for (const policy of policies) {
    const full = await history.lastFullRun(tx, policy.name);
    records.push({
      policy,
      full,
      // What became of a run of `erase` is on its receipts.
      scoped: policy.onRequest ? [] : await history.troubledScopedRuns(tx, policy.name, full, SCOPED_RUNS),
      activeAt: full && (await history.lastActivity(tx, { runId: full.runId, policy: policy.name })),
      pause: (await history.pauseOf(tx, policy.name)) ?? (await inheritedPause(tx, otherPauses, policy)),
      hasActed: await history.hasEverActed(tx, policy.name),
      lastError: await history.lastError(tx, policy.name),
      unanswered: await countUnanswered(tx, policy),
    });
  }
  const names = policies.map(({ name }) => name);
  return { now, recent: await history.recentRuns(tx, names, RECENT_RUNS), records, otherPauses };
}

function concernsOf(health: Omit<PolicyHealth, "concerns">, now: string, hasActed = false): Concern[] {
  const { lastRun, scopedRuns, pause, disabled, dueAt, activeAt } = health;
  const runs = lastRun ? [lastRun, ...scopedRuns] : scopedRuns;
  const longAgo = (time: string | undefined) => !!time && Date.parse(now) - Date.parse(time) > GRACE_MS;
  // A run that was skipped has left its work too, which switching the policy on does not make up for.
  const skipped = (lastRun?.status === "paused" && !pause) || (lastRun?.status === "disabled" && !disabled);
  const leftWork = lastRun && (skipped || (lastRun.status === "behind" && lastRun.finished));
  const found: [Concern, boolean][] = [
    ["failing", runs.some((run) => run.status === "failed" || run.status === "refused")],
    ["stuck", longAgo(activeAt)],
    ["held", runs.some((run) => run.status === "held" || run.holds.length > 0)],
    ["overdue", longAgo(dueAt)],
    ["behind", leftWork === true],
    ["blocked", !hasActed && (lastRun?.blocked ?? 0) > 0],
    ["unanswered", health.unanswered !== undefined],
    ["paused", pause !== undefined],
    ["never-run", lastRun === undefined],
  ];
  return found.filter(([, applies]) => applies).map(([concern]) => concern);
}

/** Such a policy is judged by its requests. With none open it needs no run, and one that a keep rule holds is as it should be. */
function concernsOfErasure(ofRuns: Concern[], open: OpenRequests | undefined, now: string): Concern[] {
  const isLate = open && open.count > open.held && Date.parse(now) - Date.parse(open.since) > GRACE_MS;
  const bearing: Concern[] = ["failing", "stuck", "paused", ...(open ? (["overdue"] as const) : [])];
  return [
    ...(open?.failing || open?.stranded || isLate ? (["unerased"] as const) : []),
    ...ofRuns.filter((concern) => bearing.includes(concern)),
  ];
}
