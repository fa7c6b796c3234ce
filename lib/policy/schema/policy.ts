import * as z from "zod";
import type { ActionKinds } from "../action.ts";
import type { Action, Guard, Notice, Policy, Relation, TimeSource } from "../types.ts";
import { EPOCH_UNITS, epochUnitNamed } from "../values/duration.ts";
import { badValue, parseSwitch } from "../values/quantity.ts";
import { DURATION } from "../values/setting.ts";
import {
  expression,
  handlerName,
  listOf,
  mapping,
  name,
  oneOf,
  reading,
  refuse,
  scalar,
  sql,
} from "./fields.ts";
import { keep } from "./keep.ts";
import { orphansPolicy, orphansSchemaOf } from "./orphans.ts";
import { refusalsOf } from "./refusals.ts";
import { relationKeys, relationOf } from "./relation.ts";
import { schedule, timezone } from "./schedule.ts";
import {
  countSetting,
  durationSetting,
  fixedDuration,
  fixedSwitch,
  newestSetting,
  pauseSetting,
  periodSetting,
  queryCondition,
  shareSetting,
  switchSetting,
  typed,
} from "./settings.ts";

const timeSource = z.union([
  name.transform((column): TimeSource => ({ column })),
  mapping({
    column: name.optional(),
    unit: oneOf(EPOCH_UNITS, epochUnitNamed).optional().describe("For a number since 1970."),
    timezone: timezone.optional().describe("For a timestamp without time zone that is not in UTC."),
    sql: sql.optional(),
    ...relationKeys,
    where: expression.optional().describe("With related: only the related rows that match."),
  }).transform(({ column, sql, related: table, join, through, where, ...details }, context): TimeSource => {
    const related = relationOf({ related: table, join, through, where }, context);
    const [detail, another] = Object.keys(details);
    if (another) return refuse(context, "does not go with unit: a number since 1970 has none.", ["timezone"]);
    if (column !== undefined && sql === undefined) return { column, ...details, ...(related && { related }) };
    if (sql === undefined || column !== undefined) return refuse(context, "takes either column or sql.");
    const misfit = detail ?? (related && "related");
    return misfit ? refuse(context, "goes with column, not with sql.", [misfit]) : { sql };
  }),
]);

const condition = z.union([
  expression,
  mapping({
    ...relationKeys,
    where: expression.optional().describe("Only the related rows that match."),
  }).transform(
    (written, context): Relation =>
      relationOf(written, context) ?? refuse(context, "needs related, to name the table."),
  ),
]);

const where = listOf(condition).transform((conditions): Pick<Policy, "where" | "whereRelated"> => {
  const own = conditions.filter((each) => typeof each === "string");
  const related = conditions.filter((each) => typeof each !== "string");
  return {
    ...(own.length > 0 && {
      where: own.length > 1 ? own.map((each) => `(${each}\n)`).join(" and ") : own[0],
    }),
    ...(related.length > 0 && { whereRelated: related }),
  };
});

const notice = mapping({
  call: handlerName.describe("The handler that tells a row's owner."),
  before: fixedDuration.describe("How long before the actions, such as 30 days."),
  columns: listOf(name, { mayBeEmpty: true }).optional().describe("What it gets beside the key's columns."),
}).transform(({ call, before, columns = [] }): Notice => ({ handler: call, before, columns }));

const moment = listOf(timeSource);

const expire = mapping({
  after: periodSetting.optional().describe("Rows whose age is more than this, such as 30 days."),
  at: moment.optional().describe("The column that holds the moment of expiry."),
  beyondNewest: newestSetting.optional().describe("All but this many newest rows of each group."),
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
  waitWhile: queryCondition.optional().describe("A SQL query. No batch starts while it is true."),
});

const undo = scalar.transform(
  reading((text) => (/^(false|off|no)$/i.test(text) ? false : typed(DURATION, text))),
);

export const policySchemaOf = <Input>(action: z.ZodType<Action, Input>, kinds: ActionKinds) =>
  mapping({
    description: name.optional().describe("What the policy is for, for coverage to show."),
    owner: name.optional().describe("Who answers for it, for coverage to show."),
    table: name.optional().describe("name, or schema.name."),
    orphans: orphansSchemaOf(kinds)
      .optional()
      .describe("In place of table: objects or collections that no row names."),
    schedule: schedule.optional().describe("When this policy runs, in place of the file's schedule."),
    onRequest: scalar.transform(reading(parseSwitch)).optional().describe("Act only on rows named to erase."),
    identifiers: listOf(name)
      .optional()
      .describe("With onRequest: the columns whose values identify the person."),
    where: where
      .optional()
      .describe("A SQL condition, a related row, or a list of them. Only rows that match can expire."),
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
    notice: notice.optional().describe("Tell somebody first, and wait."),
    enabled: switchSetting.optional().describe("Default true."),
    guard: guard.optional().describe("Holds a run that matches too much, until it is approved."),
    pace: pace.optional().describe("How fast, and how much in one run."),
    undo: undo.optional().describe("How long restore can bring rows back. Off by default."),
    vacuum: fixedSwitch.optional().describe("Vacuum and analyse what a full run has changed. Default false."),
    actions: listOf(action).describe("What happens to an expired row, in order."),
  }).transform(({ undo, onRequest, table, where, ...written }, context): Omit<Policy, "name"> => {
    if (written.orphans) return orphansPolicy({ undo, onRequest, table, where, ...written }, context);
    if (table === undefined) return refuse(context, "is missing.", ["table"]);
    const expiresOnlyAt = Object.keys(written.expire ?? {}).join() === "at";
    const policy: Omit<Policy, "name"> = {
      groupBy: [],
      expire: {},
      keep: [],
      enabled: true,
      guard: expiresOnlyAt ? undefined : { per: "table" },
      pace: {},
      ...(onRequest && { onRequest, guard: false }),
      table,
      ...where,
      ...written,
      ...(undo && { undo }),
    };
    for (const { message, path } of refusalsOf(policy)) refuse(context, message, path);
    return policy;
  });
