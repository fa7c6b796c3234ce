import { sql } from "drizzle-orm";
import { inWords } from "../../policy/suggest.ts";
import type { Moment, Path, PolicyFile } from "../../policy/types.ts";
import { bindPolicy } from "../bind.ts";
import { findColumn, tableNamed } from "../binder.ts";
import { deletes, overlaps } from "../cascade.ts";
import { type Catalog, displayName, type Table } from "../catalog.ts";
import type { Transaction } from "../database.ts";
import { isDatabaseStep, type Rule } from "../rule.ts";
import { misreadEpochs } from "./epochs.ts";
import { openRaces, overriddenKeeps } from "./protections.ts";
import { deleteTriggers } from "./triggers.ts";
import type { Warning } from "./warning.ts";

/** The warnings that are about losing data. `plan` and `run` repeat them. */
export async function lossWarnings(tx: Transaction, file: PolicyFile, rule: Rule): Promise<Warning[]> {
  return [
    ...rule.warnings,
    ...openRaces(rule),
    ...overriddenKeeps(rule, await keepersWithinReach(tx, rule.catalog.within(tx), file, rule)),
    ...(await deleteTriggers(tx, rule)),
    ...(await misreadEpochs(tx, rule)),
    ...(await zonelessTimes(tx, rule)),
    ...lossyCopies(rule),
    ...largeObjects(rule),
  ];
}

const deletedTables = ({ policy, table, cascade }: Rule): Table[] =>
  policy.actions.some(({ kind }) => kind === "delete")
    ? [...new Set([table, ...cascade.links.filter(deletes).map(({ child }) => child)])]
    : [];

/** The other policies that keep rows of a table from which this one deletes. */
async function keepersWithinReach(
  tx: Transaction,
  catalog: Catalog,
  file: PolicyFile,
  rule: Rule,
): Promise<Rule[]> {
  const reached = deletedTables(rule);
  const keepers: Rule[] = [];
  for (const policy of reached.length > 0 ? file.policies : []) {
    const theirs =
      policy.name !== rule.policy.name && policy.keep.length > 0 && (await tableNamed(catalog, policy.table));
    if (!theirs || !reached.some((table) => overlaps(table, theirs))) continue;
    const bound = await bindPolicy(tx, catalog, file, policy);
    if (bound.rule) keepers.push(bound.rule);
  }
  return keepers;
}

/** `default now()` writes such a column in the connection's zone, and we read it as UTC. */
async function zonelessTimes(tx: Transaction, { policy, table }: Rule): Promise<Warning[]> {
  const moments: [Path, Moment | undefined][] = [
    [["age"], policy.age],
    [["expire", "at"], policy.expire.at],
  ];
  const zoneless = moments.flatMap(([path, moment = []]) =>
    moment.flatMap((source) => {
      const found = "column" in source && !source.timezone && findColumn(table, source.column);
      return found && found.baseType === "timestamp" ? [{ path, name: found.name }] : [];
    }),
  );
  if (zoneless.length === 0) return [];
  const [zone] = await tx.rows<{ name: string }>(sql`
    select reset_val as name from pg_settings
    where name = 'TimeZone' and exists (
      select from generate_series(now(), now() + interval '9 months', interval '3 months') as moment
      where moment at time zone reset_val <> moment at time zone 'UTC')`);
  return (zone ? zoneless : []).map(({ path, name }) => ({
    path,
    message:
      `column "${name}" has no time zone and is read as UTC, but this database is on ${zone?.name}. If it holds ` +
      `local times, rows expire early or late. Write { column: ${name}, timezone: ${zone?.name} }, or timezone: UTC.`,
  }));
}

function lossyCopies({ table, steps }: Rule): Warning[] {
  return steps.flatMap((step, index) => {
    if (!isDatabaseStep(step) || !step.copies || step.action.kind !== "copy" || !step.action.columns)
      return [];
    const { into, columns } = step.copies;
    const leftOut = into.columns
      .filter(
        (each) =>
          !each.generated && !columns.includes(each) && table.columns.some(({ name }) => name === each.name),
      )
      .map(({ name }) => `"${name}"`);
    const messages = [
      leftOut.length > 0 &&
        `the copy leaves out ${inWords(leftOut, "and")}, which "${displayName(into)}" has too. ` +
          'List what should be copied, or leave "columns" out to copy the whole row.',
      into.canConflict &&
        !step.action.onConflict &&
        `a copy that conflicts with a row of "${displayName(into)}" is dropped, and the next action goes ahead. ` +
          "Say onConflict: fail for an archive, or onConflict: ignore for a tombstone.",
    ];
    return messages.flatMap((message) => (message ? [{ path: ["actions", index], message }] : []));
  });
}

function largeObjects(rule: Rule): Warning[] {
  return deletedTables(rule).flatMap((table) =>
    table.columns
      .filter(({ baseType }) => baseType === "oid")
      .map(({ name }) => ({
        path: ["actions", rule.steps.length - 1],
        message:
          `if column "${name}" of "${displayName(table)}" names a large object, deleting the row leaves that behind. ` +
          "Run vacuumlo afterwards, or use the trigger lo_manage. Undo covers neither.",
      })),
  );
}
