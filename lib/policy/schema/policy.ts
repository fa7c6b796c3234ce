import * as z from "zod";
import type { Action, Guard, Policy, TimeSource } from "../types.ts";
import { EPOCH_UNITS, epochUnitNamed } from "../values/duration.ts";
import { badValue, parseSwitch } from "../values/quantity.ts";
import { parseTimezone } from "../values/schedule.ts";
import { DURATION } from "../values/setting.ts";
import { expression, listOf, mapping, name, oneOf, reading, refuse, scalar, sql } from "./fields.ts";
import { keep } from "./keep.ts";
import { refusalsOf } from "./refusals.ts";
import {
  condition,
  countSetting,
  durationSetting,
  fixedSwitch,
  pauseSetting,
  shareSetting,
  switchSetting,
  typed,
} from "./settings.ts";

export const timezone = z.string().transform(reading(parseTimezone));

const timeSource = z.union([
  name.transform((column): TimeSource => ({ column })),
  mapping({
    column: name.optional(),
    unit: oneOf(EPOCH_UNITS, epochUnitNamed).optional().describe("For a number since 1970."),
    timezone: timezone.optional().describe("For a timestamp without time zone that is not in UTC."),
    sql: sql.optional(),
  }).transform(({ column, sql, ...details }, context): TimeSource => {
    const [detail, another] = Object.keys(details);
    if (another) return refuse(context, "does not go with unit: a number since 1970 has none.", ["timezone"]);
    if (column !== undefined && sql === undefined) return { column, ...details };
    if (sql === undefined || column !== undefined) return refuse(context, "takes either column or sql.");
    return detail ? refuse(context, "goes with column, not with sql.", [detail]) : { sql };
  }),
]);

const moment = listOf(timeSource);

const expire = mapping({
  after: durationSetting.optional().describe("Rows whose age is more than this, such as 30 days."),
  at: moment.optional().describe("The column that holds the moment of expiry."),
  beyondNewest: countSetting.optional().describe("All but this many newest rows of each group."),
}).refine((rules) => Object.keys(rules).length > 0, "needs after, at or beyondNewest.");

function guardSwitch(text: string): Guard | false {
  if (/^[\d.]+ *%$/.test(text)) throw badValue(text, `needs its key. Write { maxShare: ${text} }.`);
  return parseSwitch(text) && { per: "table" };
}

const guard = z.union([
  scalar.transform(reading(guardSwitch)),
  mapping({
    maxShare: shareSetting.optional().describe("Hold a run that matches more than this share, such as 50%."),
    maxRows: countSetting.optional().describe("Hold a run that matches more rows than this."),
    per: oneOf(["table", "group"]).optional(),
  }).transform((written): Guard => ({ per: "table", ...written })),
]);

const pace = mapping({
  batchSize: countSetting.optional().describe("Rows in a transaction. By default, sized by measured time."),
  pause: pauseSetting.optional().describe("Wait between batches, such as 100ms."),
  rowsPerRun: countSetting.optional().describe("Stop each run after this many rows."),
  replicaLag: durationSetting.optional().describe("Slow down while a replica is further behind than this."),
  waitWhile: condition.optional().describe("A SQL query. No batch starts while it is true."),
});

const undo = scalar.transform(
  reading((text) => (/^(false|off|no)$/i.test(text) ? false : typed(DURATION, text))),
);

export const policySchemaOf = <Input>(action: z.ZodType<Action, Input>) =>
  mapping({
    description: name.optional().describe("What the policy is for, for coverage to show."),
    owner: name.optional().describe("Who answers for it, for coverage to show."),
    table: name.describe("name, or schema.name."),
    onRequest: scalar.transform(reading(parseSwitch)).optional().describe("Act only on rows named to erase."),
    where: expression.optional().describe("A SQL condition. Only rows that match it can expire."),
    age: moment
      .optional()
      .describe("What dates a row: a column, or a list of which the first non-null counts."),
    groupBy: listOf(name, { mayBeEmpty: true })
      .optional()
      .describe("The unit for newest-N, lookups, scoped runs and the log."),
    tenant: sql.optional().describe("A SQL query that names the owner of a group."),
    expire: expire.optional().describe("A row expires when any one of these hits."),
    keep: listOf(keep, { mayBeEmpty: true }).optional().describe("A row stays while any one of these holds."),
    overrides: listOf(name, { mayBeEmpty: true })
      .optional()
      .describe("Policies whose rows this one may delete, though they would keep, copy or archive them."),
    enabled: switchSetting.optional().describe("Default true."),
    guard: guard.optional().describe("Holds a run that matches too much, until it is approved."),
    pace: pace.optional().describe("How fast, and how much in one run."),
    undo: undo.optional().describe("How long restore can bring rows back. Off by default."),
    vacuum: fixedSwitch.optional().describe("Vacuum and analyse what a full run has changed. Default false."),
    actions: listOf(action).describe("What happens to an expired row, in order."),
  }).transform(({ undo, onRequest, ...written }, context): Omit<Policy, "name"> => {
    const expiresOnlyAt = Object.keys(written.expire ?? {}).join() === "at";
    const policy: Omit<Policy, "name"> = {
      groupBy: [],
      expire: {},
      keep: [],
      enabled: true,
      guard: expiresOnlyAt ? undefined : { per: "table" },
      pace: {},
      ...(onRequest && { onRequest, guard: false }),
      ...written,
      ...(undo && { undo }),
    };
    for (const { message, path } of refusalsOf(policy)) refuse(context, message, path);
    return policy;
  });
