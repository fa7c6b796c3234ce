import type { Gate } from "./gate.ts";

export const rest: Gate = ({ isAfterBatch, pace }) => (isAfterBatch ? { waitMs: pace.pauseMs } : undefined);
