import { CONCERNS, type PolicyHealth, type StatusReport } from "../commands/health.ts";
import { addUp } from "../core/lists.ts";
import { STATUSES } from "../core/results.ts";

interface Sample {
  policy: string;
  label?: string;
  /** Nothing where it is not known, since a zero would be a claim. */
  value: number | boolean | undefined;
}

interface Gauge {
  help: string;
  samples(report: StatusReport): Sample[];
}

const gauge = (help: string, value: (policy: PolicyHealth) => Sample["value"]): Gauge => ({
  help,
  samples: ({ policies }) => policies.map((policy) => ({ policy: policy.name, value: value(policy) })),
});

/** A series for each of the label's values. */
const labelled = <Value extends string>(
  help: string,
  [label, values]: [string, readonly Value[]],
  value: (policy: PolicyHealth, each: Value) => Sample["value"],
): Gauge => ({
  help,
  samples: ({ policies }) =>
    policies.flatMap((policy) =>
      values.map((each) => ({
        policy: policy.name,
        label: `${label}="${each}"`,
        value: value(policy, each),
      })),
    ),
});

const seconds = (time: string | undefined): number | undefined =>
  time ? Date.parse(time) / 1000 : undefined;

const totalsByPolicy = (waiting: { policy: string; count: number }[]): Sample[] =>
  addUp(
    "value",
    waiting.map(({ policy, count }) => ({ policy, value: count })),
  );

/** All are gauges: old runs are forgotten, so no total only ever grows. */
const GAUGES: Record<string, Gauge> = {
  healthy: {
    help: "1 if the policy needs nobody's attention. One that has left the file is listed while it leaves work undone.",
    samples({ policies, openRequests, waitingForArchive = [], waitingResources = [] }) {
      const stranded = [...openRequests, ...waitingForArchive, ...waitingResources].flatMap((each) =>
        each.stranded ? each.policy : [],
      );
      const troubled = [
        ...stranded,
        ...policies.flatMap(({ name, concerns }) => (concerns.length > 0 ? name : [])),
      ];
      return [...new Set([...policies.map(({ name }) => name), ...stranded])].map((policy) => ({
        policy,
        value: !troubled.includes(policy),
      }));
    },
  },
  enabled: gauge("1 unless the policy is switched off.", ({ disabled }) => !disabled),
  concern: labelled(
    "1 for each reason why the policy needs attention.",
    ["concern", CONCERNS],
    ({ concerns }, each) => concerns.includes(each),
  ),
  last_run_status: labelled(
    "1 for the status of the last full run.",
    ["status", STATUSES],
    ({ lastRun }, each) => lastRun && lastRun.status === each,
  ),
  last_run_finished: gauge(
    "0 while the last full run is still under way.",
    ({ lastRun }) => lastRun?.finished,
  ),
  last_run_timestamp_seconds: gauge("When the last full run began.", ({ lastRun }) =>
    seconds(lastRun?.startedAt),
  ),
  last_run_duration_seconds: gauge(
    "How long it took.",
    ({ lastRun }) => lastRun && lastRun.durationMs / 1000,
  ),
  last_run_rows: gauge("Rows that it acted on.", ({ lastRun }) => lastRun?.rows),
  last_run_failed_rows: gauge("Rows that raised an error in it.", ({ lastRun }) => lastRun?.failed),
  last_run_blocked_rows: gauge("Expired rows that it could not delete.", ({ lastRun }) => lastRun?.blocked),
  backlog_rows: gauge("Expired rows that it left, where it counted them.", ({ lastRun }) =>
    lastRun?.status === "done" ? 0 : lastRun?.backlog,
  ),
  backlog_overdue_seconds: gauge("How long before it the oldest of those had expired.", ({ lastRun }) =>
    lastRun?.status === "done" ? 0 : lastRun?.overdueSeconds,
  ),
  next_run_timestamp_seconds: gauge("When the schedule's next run is, or was, due.", ({ dueAt }) =>
    seconds(dueAt),
  ),
  oldest_erasure_request_timestamp_seconds: {
    help: "When the oldest request for an erasure that is still open was made.",
    samples: ({ openRequests }) =>
      openRequests.map(({ policy, since }) => ({ policy, value: seconds(since) })),
  },
  archive_waiting_rows: {
    help: "Deleted rows that are not in their archive yet.",
    samples: ({ waitingForArchive = [] }) =>
      waitingForArchive.map(({ policy, rows }) => ({ policy, value: rows })),
  },
  archive_stranded: {
    help: "1 if no run will write those rows, because the policy or its archive is gone from the file.",
    samples: ({ policies, waitingForArchive = [] }) => {
      const stranded = waitingForArchive.flatMap((each) => (each.stranded ? each.policy : []));
      const names = new Set([...policies.map(({ name }) => name), ...stranded]);
      return [...names].map((policy) => ({ policy, value: stranded.includes(policy) }));
    },
  },
  waiting_resources: {
    help: "Objects, faces and collections that wait for an undo to end.",
    samples: ({ waitingResources = [] }) => totalsByPolicy(waitingResources),
  },
  stranded_resources: {
    help: "Those of them that no run will delete, because no enabled policy has an action for them.",
    samples: ({ policies, waitingResources = [] }) =>
      totalsByPolicy([
        ...policies.map(({ name }) => ({ policy: name, count: 0 })),
        ...waitingResources.filter(({ stranded }) => stranded),
      ]),
  },
  last_error_timestamp_seconds: gauge("When any run last logged an error.", ({ lastError }) =>
    seconds(lastError?.at),
  ),
};

/** A status in Prometheus's text format. A policy's name holds no character that a label would have to escape. */
export function toPrometheus(report: StatusReport): string {
  const lines = Object.entries(GAUGES).flatMap(([suffix, { help, samples }]) => {
    const name = `pg_retention_${suffix}`;
    const series = samples(report).flatMap(({ policy, label, value }) =>
      value === undefined ? [] : `${name}{policy="${policy}"${label ? `,${label}` : ""}} ${Number(value)}`,
    );
    return series.length > 0 ? [`# HELP ${name} ${help}`, `# TYPE ${name} gauge`, ...series] : [];
  });
  return lines.map((line) => `${line}\n`).join("");
}
