import type { Gate } from "./gate.ts";

export const pause: Gate = ({ paused }) => (paused ? { stop: "paused" } : undefined);
