import type { Action, ExternalAction } from "./types.ts";

/** Whether the action leaves the database, and so cannot be rolled back. */
export function isExternal(action: Action): action is ExternalAction {
  return action.kind !== "delete" && action.kind !== "set" && action.kind !== "copy";
}
