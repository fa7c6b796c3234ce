import type { RunEvent, RunReport } from "../core/results.ts";
import { printable } from "../core/words.ts";
import type { Stream, Terminal } from "./terminal.ts";
import { isInteractive } from "./text.ts";
import { number, period, rows } from "./views/words.ts";

/** Tells of a command's work while it lasts. */
export interface Progress {
  observe(event: RunEvent): void;
  /** A run on AWS sends no events: this is how far it has come. */
  poll(report: RunReport): void;
  say(text: string): void;
  end(): void;
}

/** A terminal shows `activity` whenever there are no figures to show. */
export function progressOn(stream: Stream, env: Terminal["env"], activity: string): Progress {
  return isInteractive(stream, env) ? liveLine(stream, activity) : logLines(stream);
}

function logLines(stream: Stream): Progress {
  const say = (text: string): void => void stream.write(`${printable(text)}\n`);
  const log = (entry: Record<string, string | number | null>): void =>
    say(
      Object.entries(entry)
        .map((pair) => pair.join("="))
        .join(" "),
    );
  const polled = new Map<string, number>();
  // A retry ends its policy again, so a total is told only once the policy is behind us.
  let total: Extract<RunEvent, { type: "total" }> | undefined;
  function tellTotal(): void {
    if (total)
      log({
        policy: total.report.name,
        total: total.report.rows,
        status: total.report.status,
        ms: Math.round(total.report.durationMs),
        run: total.runId,
      });
    total = undefined;
  }
  return {
    say,
    end: tellTotal,
    poll({ runId, policies }) {
      for (const { name, rows: done, finished } of policies) {
        if (finished || polled.get(name) === done) continue;
        polled.set(name, done);
        log({ policy: name, total: done, status: "running", run: runId });
      }
    },
    observe(event) {
      if ((event.type === "total" ? event.report.name : event.policy) !== total?.report.name) tellTotal();
      if (event.type === "batch") {
        log({ policy: event.policy, batch: event.batch, rows: event.rows, ms: Math.round(event.durationMs) });
      } else if (event.type === "total") total = event;
    },
  };
}

interface Tally {
  policy: string;
  startedAt: number;
  rows: number;
  share: number;
}

const REDRAW_MS = 100;
const ERASE_LINE = "\r\x1b[K";

function liveLine(stream: Stream, activity: string): Progress {
  let current: Tally | undefined;
  const draw = (): void => {
    const text = current ? tallyText(current, performance.now()) : `${activity}…`;
    // A line that wraps could not be erased.
    stream.write(ERASE_LINE + printable(text).slice(0, (stream.columns || 80) - 1));
  };
  const timer = setInterval(draw, REDRAW_MS);
  return {
    say: (text) => void stream.write(`${ERASE_LINE}${printable(text)}\n`),
    end() {
      clearInterval(timer);
      stream.write(ERASE_LINE);
    },
    poll({ policies }) {
      const busy = policies.find(({ finished }) => !finished);
      if (!busy) return;
      current = {
        policy: busy.name,
        startedAt: performance.now() - busy.durationMs,
        rows: busy.rows,
        share: 0,
      };
      draw();
    },
    observe(event) {
      if (event.type === "total" || event.type === "vacuum") {
        current = undefined;
        return;
      }
      current ??= { policy: event.policy, startedAt: performance.now(), rows: 0, share: 0 };
      if (event.type === "batch") current.rows += event.rows;
      else if (event.type === "progress") current.share = event.share;
      if (event.type === "batch" && event.batch === 1) draw();
    },
  };
}

export function tallyText({ policy, startedAt, rows: done, share }: Tally, now: number): string {
  const seconds = (now - startedAt) / 1000;
  const parts = [
    share > 0 && `${Math.floor(share * 100)}%`,
    (done > 0 || share === 0) && rows(done),
    done > 0 && seconds > 0 && `${number(done / seconds)} rows/s`,
    share > 0 && share < 1 && `about ${period(Math.max(1, (seconds * (1 - share)) / share))} left`,
  ];
  return `${policy}: ${parts.filter(Boolean).join(", ")}`;
}
