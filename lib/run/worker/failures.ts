import { type FailureKind, MOST_ERRORS, RetentionError } from "../../core/errors.ts";
import { groupBy } from "../../core/lists.ts";
import { describeFailure, failureEntry } from "../../engine/survey.ts";
import type { Tally } from "../../engine/tally.ts";
import type { RowFailure } from "../../engine/task.ts";
import type { Table } from "../../postgres/catalog/catalog.ts";
import { describeKey } from "../../postgres/rows.ts";
import { groupLabel } from "../../rule/groups.ts";
import type { LogEntry } from "../../state/log.ts";

const KEYS_SHOWN = 5;

/** A job is retried with the longest delay among its failures. */
const LONGEST_DELAY_FIRST: FailureKind[] = ["throttled", "transient", "permanent", "refused"];

/** Everything that went wrong in an attempt: as one error for the queue, and as entries for the log. */
export function sumUpFailures(
  table: Pick<Table, "key">,
  { failedRows, failedGroups }: Tally,
  ofJob: RetentionError | undefined,
): { error: RetentionError; entries: LogEntry[] } | undefined {
  const [rows, groups] = [[...failedRows.values()], [...failedGroups.values()]];
  const errors = [...(ofJob ? [ofJob] : []), ...[...rows, ...groups].map(({ error }) => error)];
  const [chief] = errors.toSorted(
    (a, b) => LONGEST_DELAY_FIRST.indexOf(a.kind) - LONGEST_DELAY_FIRST.indexOf(b.kind),
  );
  if (!chief) return undefined;

  const describe = (alike: RowFailure[]): string => {
    const keys = alike.slice(0, KEYS_SHOWN).map(({ row }) => describeKey(table, row.key));
    const more = alike.length > KEYS_SHOWN ? ` and ${alike.length - KEYS_SHOWN} more` : "";
    return `${alike.length > 1 ? "rows" : "row"} ${keys.join("; ")}${more}: ${alike[0]?.error.message}`;
  };
  const lines = [
    ...(ofJob ? [ofJob.message] : []),
    ...[...groupBy(rows, ({ error }) => error.message).values()].map(describe),
    ...groups.map(describeFailure),
  ];
  const ofRows = [
    ...groupBy(rows, ({ row, error }) => JSON.stringify([row.group, error.message])).values(),
  ].map((alike) => ({
    group: groupLabel(alike[0]?.row.group ?? []),
    tenant: alike[0]?.tenant,
    error: describe(alike),
  }));
  return {
    error: new RetentionError(chief.kind, lines.slice(0, MOST_ERRORS).join("\n"), chief.code),
    entries: [
      ...[...(ofJob ? [{ error: ofJob.message }] : []), ...ofRows].map((entry) => ({
        ...entry,
        rows: 0,
        durationMs: 0,
      })),
      ...groups.map(failureEntry),
    ],
  };
}
