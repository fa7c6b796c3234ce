import * as z from "zod";
import type { Schedule } from "../types.ts";
import { parseCron, parseTimezone } from "../values/schedule.ts";
import { mapping, reading } from "./fields.ts";
import { window } from "./settings.ts";

const cron = z
  .string()
  .max(256, "is longer than the 256 characters that EventBridge takes.")
  .transform(
    reading((text) => {
      parseCron(text);
      return text.split(/\s+/).join(" ");
    }),
  );

export const timezone = z.string().transform(reading(parseTimezone));

/** Only what was written. */
export const schedule = z
  .union([
    cron.transform((cron) => ({ cron })),
    mapping({
      cron: cron.optional().describe("Minute, hour, day of the month, month, day of the week."),
      timezone: timezone.optional().describe("An IANA name, such as Europe/Paris."),
      window: window.optional().describe("The hours in which a full run may start batches."),
    }),
  ])
  .transform((written): Partial<Schedule> => written);
