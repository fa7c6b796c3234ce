import { mustStop } from "../../core/limits.ts";
import { GRACE_MS } from "../../postgres/client/watch.ts";
import type { Gate } from "./gate.ts";

export const deadline: Gate = ({ limits, now, isOwedBatch }) =>
  mustStop(limits, isOwedBatch ? 2 * GRACE_MS : 0, now) ? { stop: "stopped" } : undefined;
