import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import type { Notice } from "../policy/types.ts";
import { toInterval } from "../policy/values/duration.ts";
import { displayName, findByName } from "../postgres/catalog/catalog.ts";
import { keyOf } from "../postgres/rows.ts";
import { all, list, text } from "../postgres/sql.ts";
import type { Binder } from "./binder.ts";
import { BindError } from "./binder.ts";
import type { Rule } from "./rule.ts";

/* The marks that are about a policy's own rows, as its predicate reads them. */

/** One policy's marks of one kind, about one table or store. */
export interface MarkSet {
  policy: string;
  /** `resource`: it waits for an undo to end. `orphan`: no row named it. `notice` and `handOff`: a handler was called for a row. */
  kind: "resource" | "orphan" | "notice" | "handOff";
  subject: string;
}

export const markDigest = (container: SQL, name: SQL): SQL => sql`md5(${container} || '/' || ${name})::uuid`;

export interface RowMarks {
  set: MarkSet;
  /** A from list and a where for all of them, as `_mark`. */
  from: SQL;
  /** Of the mark of the row that is in scope. */
  digest: SQL;
  /** That row has a mark which meets the condition. */
  has(condition?: SQL): SQL;
}

/** Before the first run there is no table of marks, and then no row has one. */
export function rowMarks(
  { catalog, policy, table }: Pick<Binder, "catalog" | "policy" | "table">,
  kind: MarkSet["kind"],
): RowMarks {
  if (table.key.length === 0)
    throw new BindError(`${kind} needs a primary key on "${displayName(table)}", to find each row again.`);
  const set = { policy: policy.name, kind, subject: JSON.stringify([table.schema, table.name, table.key]) };
  const marks = findByName(catalog, "retention", "marks")
    ? sql`retention.marks`
    : sql`(select '' as policy, '' as kind, '' as subject, null::uuid as digest, null::text as name, '' as state, 0 as times, now() as marked_at, now() as due_at)`;
  const from = sql`${marks} as _mark where _mark.policy = ${text(set.policy)} and _mark.kind = ${text(kind)} and _mark.subject = ${text(set.subject)}`;
  const digest = markDigest(sql`''`, keyOf(table));
  return {
    set,
    from,
    digest,
    has: (condition) =>
      sql`exists (select from ${from} and ${all([sql`_mark.digest = ${digest}`, condition])})`,
  };
}

/** What a notice was given for. Once that changes, the notice is void. */
export const datesOf = ({ age, at }: Pick<Rule, "age" | "at">): SQL =>
  sql`array[${list([age, at].map((timing) => sql`extract(epoch from ${timing?.moment ?? sql`null::timestamptz`})`))}]::text`;

/** The row's owner has been told of these very dates, and with `now`, at least `before` that time. */
export function hasNotice(rule: Rule, { before }: Notice, now?: string): SQL {
  const isOld =
    now === undefined
      ? undefined
      : sql`_mark.marked_at + ${text(toInterval(before))}::interval <= ${text(now || null)}::timestamptz`;
  return rowMarks(rule, "notice").has(all([sql`_mark.state = ${datesOf(rule)}`, isOld]));
}
