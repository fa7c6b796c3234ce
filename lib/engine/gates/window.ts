import { isClosed } from "../../core/limits.ts";
import type { Gate } from "./gate.ts";

/** Unlike a deadline, it owes no batch. */
export const window: Gate = ({ limits, now }) => (isClosed(limits, now) ? { stop: "stopped" } : undefined);
