import { RetentionError } from "../../core/errors.ts";
import type { RunPolicy } from "../../state/runs.ts";
import type { Engine } from "../engine.ts";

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
