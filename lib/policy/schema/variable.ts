import { randomUUID } from "node:crypto";
import * as z from "zod";
import { refuse } from "./fields.ts";

/** The fault by which a field asks the parser to fill in its variables, and to try again. */
export const UNFILLED = "holds a variable.";

/** Stands before a value that cannot be checked until it is deployed. No file can know it. */
export const UNCHECKED = randomUUID();

/** True only in the construct, of text that holds a CDK token. */
export const isKnownLater = (text: string): boolean => text.includes("${");

/**
 * Text in which `${NAME}` is read from the environment, and which must then fit `schema`. The construct lets text with
 * a CDK token through as it is, and the deployed functions check it.
 */
export function withVariables(schema: z.ZodType<string, string>): z.ZodType<string, string> {
  return z.string().transform((text, context) => {
    if (text.startsWith(UNCHECKED)) return text.slice(UNCHECKED.length);
    if (text.includes("${")) return refuse(context, UNFILLED);
    const { data, error } = schema.safeParse(text);
    return data ?? refuse(context, error?.issues[0]?.message ?? "is not valid.");
  });
}
