import type { JobStatus } from "../../state/types.ts";
import { cap } from "./cap.ts";
import { deadline } from "./deadline.ts";
import { ended } from "./ended.ts";
import type { Facts, Gate } from "./gate.ts";
import { pause } from "./pause.ts";
import { replicaLag } from "./replica-lag.ts";
import { rest } from "./rest.ts";
import { waitWhile } from "./wait-while.ts";
import { window } from "./window.ts";

const GATES: Gate[] = [cap, ended, pause, window, deadline, waitWhile, rest, replicaLag];

/** The first gate that says stop wins, and otherwise the longest wait. */
export function verdictOf(facts: Facts): { stop?: JobStatus; waitMs: number } {
  const verdicts = GATES.flatMap((gate) => gate(facts) ?? []);
  return {
    stop: verdicts.find((verdict) => "stop" in verdict)?.stop,
    waitMs: Math.max(0, ...verdicts.map((verdict) => ("waitMs" in verdict ? verdict.waitMs : 0))),
  };
}
