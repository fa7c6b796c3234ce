import { WORKABLE } from "../../state/jobs.ts";
import type { Gate } from "./gate.ts";

/** A twin delivery has finished the job, or it has been replaced. */
export const ended: Gate = ({ jobStatus }) =>
  WORKABLE.includes(jobStatus) ? undefined : { stop: jobStatus };
