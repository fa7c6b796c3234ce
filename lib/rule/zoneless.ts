import { sql } from "drizzle-orm";
import { sqlIn } from "../policy/values/fragment.ts";
import { BASE_TYPE, columnsNamed, overlaps } from "../postgres/catalog/catalog.ts";
import { ianaNameOf } from "../postgres/catalog/timezone.ts";
import type { Transaction } from "../postgres/client/database.ts";
import { texts } from "../postgres/sql.ts";
import type { Binder } from "./binder.ts";
import { BindError, findColumn } from "./binder.ts";
import type { Rule } from "./rule.ts";
import { isDatabaseStep, stampsIn } from "./rule.ts";

/*
 * A `timestamp` or a `date` does not say which zone it is in. Where the application's sessions are not on UTC it may be in
 * either zone, and a wrong guess expires rows hours early. So a policy that uses one is refused until the file says which.
 */

const ZONELESS = /^_?(timestamp|date|time|(ts|date)(multi)?range)$/;

export async function requireZone(binder: Binder, rule: Rule): Promise<void> {
  const { localZone } = binder.catalog;
  if (!localZone || binder.file.timezone) return;
  const subject = zonelessSetting(rule) ?? (await zonelessInSql(binder, rule));
  if (!subject) return;
  throw new BindError(
    `${subject} has no time zone, and ${localZone.role ? `role "${localZone.role}"` : "this database"} is on ${localZone.setting}. ` +
      "Say at the top of the file which zone such columns are in. If the application stores UTC in them, write UTC.",
    `timezone: ${ianaNameOf(localZone) ?? "UTC"}`,
  );
}

/** The columns that date the rows, each with the table that has it. */
export const timeColumns = ({ policy, table, age, at }: Rule) =>
  [
    { path: ["age"], sources: policy.age, timing: age },
    { path: ["expire", "at"], sources: policy.expire.at, timing: at },
  ].flatMap(({ path, sources = [], timing }) => {
    const joins = [...(timing?.joins ?? [])];
    return sources.flatMap((source) => {
      if (!("column" in source)) return [];
      const home = (source.related && joins.shift()?.table) ?? table;
      return { ...source, path, home, found: findColumn(home, source.column) };
    });
  });

/** A column that dates the rows, or that an action stamps. */
function zonelessSetting(rule: Rule): string | undefined {
  const columns = [
    ...timeColumns(rule).flatMap(({ found, timezone }) => (timezone ? [] : found)),
    ...rule.steps
      .filter(isDatabaseStep)
      .flatMap(({ related, writes }) => columnsNamed(related?.join.table ?? rule.table, stampsIn(writes))),
  ];
  const found = columns.find(({ baseType }) => ZONELESS.test(baseType));
  return found && `column "${found.name}"`;
}

/**
 * A column that the file's SQL reads, itself or through views and functions. This goes by names, since PostgreSQL does not
 * say what a function's body reads. So it can refuse for a namesake.
 */
async function zonelessInSql({ tx }: Binder, rule: Rule): Promise<string | undefined> {
  const keeps = rule.graph.keeps.filter(({ table }) => rule.tables.some((each) => overlaps(each, table)));
  const read = new Set<string>();
  let unread = sqlIn([rule.policy, keeps.map(({ source }) => source?.written)]);
  while (unread.length > 0) {
    for (const each of unread) read.add(each);
    const names = [...read].flatMap(comparedIn);
    const [columns, definitions] = await Promise.all([
      columnsAmong(tx, [...rule.tables.map((table) => table.name), ...names], names),
      definitionsOf(tx, names),
    ]);
    // The SQL runs in UTC, which is right only for a column that is said to be in UTC.
    const isUtc = (oid: string, wanted: string): boolean =>
      timeColumns(rule).some(
        (each) => each.home.oid === oid && each.column === wanted && each.timezone === "UTC",
      );
    const found = columns.find((each) => ZONELESS.test(each.baseType) && !isUtc(each.oid, each.name));
    if (found) return `column "${found.name}" of "${found.table}", which the SQL reads,`;
    unread = definitions.filter((each) => !read.has(each));
  }
  return undefined;
}

const MENTION =
  /'(?:[^']|'')*'|--.*|\/\*[\s\S]*?\*\/|(?:"((?:[^"]|"")+)"|([\p{L}_][\p{L}\d_$]*))(\s+is\s+(?:not\s+)?null\b)?/giu;

/** The names in some SQL, but for those that are only tested for null. A function's body need not be one expression. */
const comparedIn = (body: string): string[] =>
  [...body.matchAll(MENTION)].flatMap(([, quoted, word, nullTest]) =>
    nullTest ? [] : (quoted?.replaceAll('""', '"') ?? word?.toLowerCase() ?? []),
  );

const columnsAmong = (tx: Transaction, tables: string[], names: string[]) =>
  tx.rows<{ oid: string; table: string; name: string; baseType: string }>(sql`
    select c.oid::text, relname as table, attname as name, base.typname as "baseType"
    from pg_class c join pg_attribute on attrelid = c.oid and not attisdropped, ${BASE_TYPE}
    where relname = any(${texts(tables)}::name[]) and attname = any(${texts(names)}::name[])
      and relkind in ('r', 'p', 'v', 'm', 'f')
    order by relname, attnum`);

async function definitionsOf(tx: Transaction, names: string[]): Promise<string[]> {
  const isUsers = sql`not in ('pg_catalog'::regnamespace, 'information_schema'::regnamespace)`;
  const found = await tx.rows<{ definition: string }>(sql`
    select pg_get_viewdef(oid) as definition from pg_class
    where relname = any(${texts(names)}::name[]) and relkind = 'v' and relnamespace ${isUsers}
    union all
    select pg_get_functiondef(oid) from pg_proc
    where proname = any(${texts(names)}::name[]) and prokind = 'f' and pronamespace ${isUsers}`);
  return found.map(({ definition }) => definition);
}
