import * as z from "zod";
import { archiveOf, traitsOf } from "../../policy/action.ts";
import { handlerName, listOf, mapping, name } from "../../policy/schema/fields.ts";
import { fixedCount, fixedDuration } from "../../policy/schema/settings.ts";
import type { Duration } from "../../policy/types.ts";

import { defineAction } from "../kind.ts";

export interface HandOffDetails {
  handler: string;
  /** Beside the key's. */
  columns: string[];
  again: Duration;
  outstanding: number;
}

const details = mapping({
  handler: handlerName.describe("Its name among the handlers."),
  columns: listOf(name, { mayBeEmpty: true }).optional().describe("What it gets beside the key's columns."),
  again: fixedDuration
    .optional()
    .describe("When a row that is still there is handed off again. Default 1 day."),
  outstanding: fixedCount.optional().describe("The most rows that may be waiting to go. Default 1,000."),
});

export const handOffAction = defineAction({
  schema: z
    .union([handlerName.transform((handler): z.output<typeof details> => ({ handler })), details])
    .transform(
      (written): HandOffDetails => ({
        columns: [],
        again: { months: 0, days: 1, seconds: 0 },
        outstanding: 1_000,
        ...written,
      }),
    )
    .describe("Have a handler of your own delete the row."),
  describe: ({ handler }) => `hand them to ${handler}`,
  traits: ({ handler }) => ({ role: "write", writes: {}, handler }),
  fault(action, policy) {
    if (policy.actions.at(-1) !== action) return "is a handOff, which must be the last action.";
    if (policy.undo || archiveOf(policy))
      return "is a handOff, which does not go with undo or archive: what your code deletes cannot be recorded.";
    if (policy.onRequest)
      return "is a handOff, which does not go with onRequest: a receipt could not say what your code did. Use call.";
    const isRepeated = policy.actions.some((each) => ["accompany", "outside"].includes(traitsOf(each).role));
    return isRepeated
      ? "is a handOff, and what comes before it would be done again each time. Leave that to the handler."
      : undefined;
  },
  load: () => import("./step.ts"),
});
