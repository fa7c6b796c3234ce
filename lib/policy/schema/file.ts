import * as z from "zod";
import { didYouMean, quote } from "../../core/words.ts";
import type { ActionKinds } from "../action.ts";
import type { Action } from "../types.ts";
import { badValue, isDecimal } from "../values/quantity.ts";
import { DEFAULT_SCHEDULE } from "../values/schedule.ts";
import { actionSchemaOf } from "./action.ts";
import { mapping, reading, refuse } from "./fields.ts";
import { policySchemaOf } from "./policy.ts";
import { schedule, timezone } from "./schedule.ts";
import { region } from "./store.ts";
import { tablesSchemaOf } from "./tables.ts";

const DEFAULT_CALLS_PER_SECOND = 5;

const number = z.union([z.number(), z.string()]);

const version = number.transform(
  reading((text) => {
    if (Number(text) !== 1) throw badValue(text, "is not one that this release reads. It reads version 1.");
    return 1;
  }),
);

const rate = number.transform(
  reading((text) => {
    const calls = Number(text);
    if (isDecimal(text) && calls > 0 && Number.isFinite(calls)) return calls;
    throw badValue(text, "must be a number above zero.");
  }),
);

// A name goes into shell commands and metric dimensions. JavaScript would reorder names that are all digits.
const policyName = z
  .string()
  .regex(
    /^(?!\d+$)[A-Za-z0-9][\w.-]{0,62}$/,
    'needs another name: up to 63 letters, digits, "-", "_" and ".", starting with a letter or digit, and not all digits.',
  );

const policiesSchemaOf = <Input>(action: z.ZodType<Action, Input>, kinds: ActionKinds) =>
  z.record(policyName, policySchemaOf(action, kinds)).transform((written, context) => {
    for (const [name, { overrides = [] }] of Object.entries(written)) {
      for (const [index, other] of overrides.entries()) {
        const path = [name, "overrides", index];
        if (other === name) refuse(context, "names this policy itself. Take it out.", path);
        else if (!Object.hasOwn(written, other)) {
          const others = Object.keys(written).filter((each) => each !== name);
          refuse(context, `${quote(other)} is not a policy of this file.${didYouMean(other, others)}`, path);
        }
      }
    }
    return written;
  });

export const fileSchemaOf = <Kinds extends ActionKinds>(kinds: Kinds) => fileOf(actionSchemaOf(kinds), kinds);

export type FileSchema = z.ZodType<z.output<ReturnType<typeof fileOf>>>;

const fileOf = <Input>(action: z.ZodType<Action, Input>, kinds: ActionKinds) =>
  mapping({
    version: version.optional().describe("The version of this format: 1."),
    timezone: timezone
      .optional()
      .describe("The zone of timestamps and dates that have none, and of the file's SQL. Default UTC."),
    schedule: schedule.optional().describe("When a deployed stack runs. By default, daily at 03:00 UTC."),
    rekognition: mapping({
      callsPerSecond: rate.optional().describe("The most that all workers together may make. Default 5."),
      region: region.optional().describe("The collections' region. Default: that of the environment."),
    }).optional(),
    tables: tablesSchemaOf(action)
      .optional()
      .describe("What the catalog cannot know, for each table. It is true for every policy."),
    policies: policiesSchemaOf(action, kinds).describe("Each policy, under its name."),
  }).transform(({ schedule, rekognition, tables = [], policies, timezone }) => ({
    ...(timezone && { timezone }),
    schedule: { ...DEFAULT_SCHEDULE, ...schedule },
    tables,
    rekognition: { ...rekognition, callsPerSecond: rekognition?.callsPerSecond ?? DEFAULT_CALLS_PER_SECOND },
    policies: Object.entries(policies).map(([name, rest]) => ({ name, ...rest })),
  }));

/** Top-level keys that are not ours to read: an editor's schema, and places to define YAML anchors. */
export const IGNORED_KEYS = /^(\$schema$|x-)/;
