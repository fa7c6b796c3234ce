import * as z from "zod";
import { RetentionError } from "../../core/errors.ts";
import { didYouMean, inWords, quote } from "../../core/words.ts";
import { LIMITS } from "../limits.ts";
import type { Path } from "../types.ts";
import { parseFragment } from "../values/fragment.ts";
import { badValue } from "../values/quantity.ts";

// Every message in the schema files is the rest of a sentence whose subject is the value's path.

export type Context = z.core.$RefinementCtx;

export function refuse(context: Context, message: string, path: Path = []): never {
  context.addIssue({ code: "custom", message, path: [...path] });
  return z.NEVER;
}

/** Runs a parser, and reports what it refuses as a problem at `path`. */
export function attempt<T>(context: Context, parse: () => T, path: Path = []): T {
  try {
    return parse();
  } catch (error) {
    if (!(error instanceof RetentionError)) throw error;
    return refuse(context, error.message, path);
  }
}

export function reading<T>(parse: (text: string) => T) {
  return (value: string | number | boolean, context: Context): T =>
    attempt(context, () => parse(String(value).trim()));
}

/** An object with these keys only. Its message has one line for each unknown key. */
export function mapping<Shape extends z.ZodRawShape>(shape: Shape) {
  const known = Object.keys(shape);
  const unknown = (key: string) =>
    `has an unknown key ${quote(key)}.${didYouMean(key, known) || ` It takes ${inWords(known, "and")}.`}`;
  return z.strictObject(shape, {
    error: (issue) => (issue.code === "unrecognized_keys" ? issue.keys.map(unknown).join("\n") : undefined),
  });
}

/** A list, or one item that stands for a list of one. */
export function listOf<Item extends z.ZodType>(item: Item, { mayBeEmpty = false } = {}) {
  const items = z
    .array(item)
    .min(mayBeEmpty ? 0 : 1, "is empty.")
    .max(LIMITS.items, `has more than ${LIMITS.items} items.`);
  return z.union([
    item.transform((one): z.output<Item>[] => [one]),
    items.readonly().transform((many): z.output<Item>[] => [...many]),
  ]);
}

/** A mapping whose keys are column names. */
export function byColumn<Value extends z.ZodType>(value: Value) {
  return z.record(z.string(), value).refine((columns) => Object.keys(columns).length > 0, "is empty.");
}

/** One of `words`, in any letter case, or any other spelling that `find` knows. */
export function oneOf<const Word extends string>(
  words: readonly Word[],
  find: (text: string) => string | undefined = (text) => text.toLowerCase(),
): z.ZodType<Word, Word> {
  const choose = (text: string): Word => {
    const word = words.find((candidate) => candidate === find(text));
    if (word) return word;
    throw badValue(text, `must be ${inWords(words, "or")}.${didYouMean(text, words)}`);
  };
  const word: z.ZodType<Word, string> = z
    .string()
    .meta({ enum: [...words] })
    .transform(reading(choose));
  // Editors offer the usual spelling only.
  return word as z.ZodType<Word, Word>;
}

export const scalar = z.union([z.string(), z.number(), z.boolean()]);

export const name = z
  .string()
  .trim()
  .min(1, { error: "is empty.", abort: true })
  .refine((text) => !text.includes("\0"), "has a NUL character.");

export const sql = z.string().transform(reading(parseFragment));

/** SQL that YAML may have taken for a value of its own, as in `where: true`. */
export const expression = scalar.transform(reading(parseFragment));

export const handlerName = z
  .string()
  .regex(
    /^[A-Za-z][\w.-]{0,62}$/,
    'must be a handler\'s name: a letter, then letters, digits, "-", "_" and ".".',
  );
