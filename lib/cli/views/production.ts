import type { PlanDetail, PolicyReport } from "../../core/results.ts";
import { inWords, oneLine } from "../../core/words.ts";
import type { Policy } from "../../policy/types.ts";
import { describeWindow } from "../../policy/values/window.ts";
import type { Line } from "../text.ts";
import { field } from "./layout.ts";
import { bytes } from "./words.ts";

export function conditionLines({ window, waitWhile, vacuum }: PlanDetail): Line[] {
  const opening = window?.open ? "open now" : "closed now, so a run does nothing without --ignore-window";
  const waiting = waitWhile?.waiting ? "true now, so a run would wait" : "not true now";
  return [
    ...field("window", window ? [`${describeWindow(window, window.timezone)}: ${opening}`] : []),
    ...field("wait while", waitWhile ? [oneLine(waitWhile.query), waiting] : []),
    ...field("vacuum", vacuum ? [`${inWords(vacuum, "and")}, after the run`] : []),
  ];
}

export const waitingLines = ({ waiting }: PolicyReport): Line[] =>
  field("waiting", waiting ? [waiting] : [], "yellow");

const WORTH_TELLING_BYTES = 1024 ** 2;

/** People who have just deleted half a table look at the disk next. */
export function spaceLines(
  { reusableBytes = 0, vacuumed = [] }: PolicyReport,
  policy: Policy | undefined,
): Line[] {
  const when = vacuumed.length > 0 ? "now" : "once autovacuum has passed";
  const space = [
    `about ${bytes(reusableBytes)} is reusable ${when}. The disk has not shrunk, because PostgreSQL keeps that ` +
      "space for the table's new rows. Only a rewrite, as by pg_repack, gives it back",
    ...(policy?.undo ? ["the undo records take space of their own until they expire"] : []),
  ];
  return [
    ...field("vacuumed", vacuumed.length > 0 ? [inWords(vacuumed, "and")] : []),
    ...field("space", reusableBytes >= WORTH_TELLING_BYTES ? space : []),
  ];
}
