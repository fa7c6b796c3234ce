import * as z from "zod";
import { inWords } from "../../core/words.ts";
import { handlerName, listOf, mapping, name, reading } from "../../policy/schema/fields.ts";
import { typed } from "../../policy/schema/settings.ts";
import { toMilliseconds } from "../../policy/values/duration.ts";
import { badValue } from "../../policy/values/quantity.ts";
import { COUNT, PAUSE } from "../../policy/values/setting.ts";
import { DELETE_DEADLINE_MS } from "../../sdk/settings.ts";
import { defineAction } from "../kind.ts";

export interface CallDetails {
  handler: string;
  /** Beside the key's. */
  columns: string[];
  batchSize: number;
  timeoutMs: number;
}

const DEFAULT_BATCH = 100;
const LARGEST_BATCH = 1_000;

const amount = z.union([z.string(), z.number()]);

const batchSize = amount.transform(
  reading((text) => {
    const rows = typed(COUNT, text);
    if (rows >= 1 && rows <= LARGEST_BATCH) return rows;
    throw badValue(text, `must be from 1 to ${LARGEST_BATCH}.`);
  }),
);

const timeout = amount.transform(
  reading((text) => {
    const ms = Math.ceil(toMilliseconds(typed(PAUSE, text)));
    if (ms > 0 && ms <= DELETE_DEADLINE_MS) return ms;
    throw badValue(
      text,
      `must be above zero and at most ${DELETE_DEADLINE_MS / 1000} seconds, since rows are locked meanwhile.`,
    );
  }),
);

const details = mapping({
  handler: handlerName.describe("Its name among the handlers."),
  columns: listOf(name, { mayBeEmpty: true }).optional().describe("What it gets beside the key's columns."),
  batchSize: batchSize.optional().describe(`The most rows for one call. Default ${DEFAULT_BATCH}.`),
  timeout: timeout.optional().describe("How long a batch may take. Default, and at most, 10 seconds."),
});

export const callAction = defineAction({
  schema: z
    .union([handlerName.transform((handler): z.output<typeof details> => ({ handler })), details])
    .transform(
      ({ handler, columns = [], batchSize = DEFAULT_BATCH, timeout = DELETE_DEADLINE_MS }): CallDetails => ({
        handler,
        columns,
        batchSize,
        timeoutMs: timeout,
      }),
    )
    .describe("Call a handler of your own, which must succeed before the row goes."),
  takesRelated: true,
  describe: ({ handler, columns }) => `call ${handler} with ${inWords(["the key", ...columns], "and")}`,
  traits: ({ handler, columns }) => ({
    role: "outside",
    handler,
    names: [{ store: `handler ${handler}`, reference: { row: columns }, container: { name: handler } }],
  }),
  load: () => import("./step.ts"),
});
