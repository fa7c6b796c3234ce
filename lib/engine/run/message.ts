import * as z from "zod";
import { RetentionError } from "../../core/errors.ts";

const jobMessage = z.object({
  version: z.literal(1),
  run: z.uuid(),
  policy: z.string(),
  job: z.int().positive(),
  /** For the operator who reads the queue. The consumer takes its rows from the job's record. */
  rows: z.string(),
});

export type JobMessage = z.infer<typeof jobMessage>;

export function parseJobMessage(body: string): JobMessage {
  try {
    return jobMessage.parse(JSON.parse(body));
  } catch {
    throw new RetentionError(
      "permanent",
      "The message is not a version 1 pg-retention job.",
      "UnreadableMessage",
    );
  }
}
