import * as z from "zod";
import { RetentionError } from "../core/errors.ts";
import type { Limits } from "../core/limits.ts";
import type { Engine } from "../engine/engine.ts";
import type { Policy } from "../policy/types.ts";
import type { Run, RunPolicy } from "../state/runs.ts";
import type { GuardMode } from "../state/types.ts";

const jobMessage = z.object({
  version: z.literal(1),
  run: z.uuid(),
  policy: z.string(),
  job: z.int().positive(),
  /** For the operator who reads the queue. The consumer takes its rows from the job's record. */
  rows: z.string(),
});

export type JobMessage = z.infer<typeof jobMessage>;

export function parseJobMessage(body: string): JobMessage {
  try {
    return jobMessage.parse(JSON.parse(body));
  } catch {
    throw new RetentionError(
      "permanent",
      "The message is not a version 1 pg-retention job.",
      "UnreadableMessage",
    );
  }
}

/*
 * During a deployment, old and new functions run side by side. An old one may lack a new `keep`, so it leaves alone
 * what a new one has prepared. Deploying an earlier policy or version again makes that the newer one.
 */

export const isNewer = ({ details }: Pick<RunPolicy, "details">, { deployedAt }: Engine): boolean =>
  deployedAt !== undefined && details.deployedAt !== undefined && details.deployedAt > deployedAt;

/** The job comes back after a minute, by when Lambda gives it to the new function. */
export function throwIfNewerJob(job: Pick<RunPolicy, "details">, engine: Engine): void {
  if (!isNewer(job, engine)) return;
  throw new RetentionError("throttled", "The job is from a later deployment than this function.", "NewerJob");
}

export interface Queue {
  /** Resolves once every message is accepted, and throws a `RetentionError` otherwise. */
  send(messages: JobMessage[], delaySeconds?: number): Promise<void>;
}

/** Takes a run's policies as far as they go: to a queue, or in this process to their end. */
export interface Runner {
  engine: Engine;
  limits: Limits;
  /** With no mode, the policy's jobs stand as they are. `limits` replace the runner's own. */
  start(run: Run, policy: Policy, mode?: GuardMode, limits?: Limits): Promise<void>;
}
