import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import type { Action } from "../../policy/types.ts";
import type { Column, Table } from "../../postgres/catalog/catalog.ts";
import { displayName, overlaps } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { RowFault } from "../../postgres/client/errors.ts";
import type { RowSet } from "../../postgres/rows.ts";
import { rowsOf } from "../../postgres/rows.ts";
import {
  aliased,
  any,
  cast,
  column,
  fragment,
  integer,
  list,
  name,
  text,
  texts,
} from "../../postgres/sql.ts";
import type { Binder } from "../../rule/binder.ts";
import { BindError, findColumn, findTable, probe } from "../../rule/binder.ts";
import type { DatabaseStep } from "../../rule/rule.ts";
import type { RollupDetails } from "./index.ts";

/** One column of the totals: its value for a group of rows, and how that joins the value which is there. */
interface Total {
  column: Column;
  value: SQL;
  merge(old: SQL, added: SQL): SQL;
}

const MERGES = {
  sum: (old: SQL, added: SQL): SQL => sql`coalesce(${old} + ${added}, ${old}, ${added})`,
  min: (old: SQL, added: SQL): SQL => sql`least(${old}, ${added})`,
  max: (old: SQL, added: SQL): SQL => sql`greatest(${old}, ${added})`,
};

export async function bind(binder: Binder, action: Action & RollupDetails): Promise<DatabaseStep> {
  const own = binder.table;
  const into = await findTable(binder.catalog, action.into);
  if (overlaps(into, own)) throw new BindError("the totals must be in another table than the rows.");

  // Values that the column would round to the same must be one group. A cast to a length would cut text without an error.
  const by = Object.entries(action.by).map(([wanted, expression]) => {
    const target = findColumn(into, wanted);
    return {
      column: target,
      value: cast(fragment(expression), /char$/.test(target.baseType) ? target.type : target.fullType),
    };
  });
  const totals = totalsOf(into, action);
  const filled = [...by, ...totals].map((each) => each.column);
  requireEachOnce(into, filled);
  const takesNulls = await uniqueIndexTakesNulls(
    binder.tx,
    into,
    by.map((each) => each.column.name),
  );

  const [keys, names] = [
    by.map((each) => name(each.column.name)),
    list(filled.map((each) => name(each.name))),
  ];
  const grouped = (rows: SQL): SQL =>
    sql`select ${list([...by, ...totals].map(({ value }) => value))} from ${rows} group by ${list(by.map((_, index) => integer(index + 1)))}`;
  await probe(binder, sql`${grouped(aliased(own))} limit 0`);

  function adding(rows: SQL, label: string): { definitions: SQL[]; fault: SQL } {
    const [groups, added] = [name(`${label}_groups`), name(`${label}_added`)];
    const merges = totals.map(
      ({ column: each, merge }) =>
        sql`${name(each.name)} = ${merge(column("_totals", each.name), column("excluded", each.name))}`,
    );
    const hasNull = takesNulls ? sql`false` : any(keys.map((key) => sql`${key} is null`));
    return {
      definitions: [
        sql`${groups} (${names}) as materialized (${grouped(rows)})`,
        // In one order, so that two batches cannot deadlock.
        sql`${added} as (insert into ${aliased(into, "_totals")} (${names}) select * from ${groups} order by ${list(keys)}
          on conflict (${list(keys)}) do update set ${list(merges)} returning 1)`,
      ],
      fault: sql`case
        when exists (select from ${groups} where ${hasNull})
          then ${text(`a value of by is null, and the unique index of "${displayName(into)}" lacks NULLS NOT DISTINCT`)}
        when (select count(*) from ${added}) < (select count(*) from ${groups})
          then ${text(`a trigger kept the row from being added to "${displayName(into)}"`)} end`,
    };
  }

  function statement(rows: RowSet): SQL {
    const { definitions, fault } = adding(rowsOf(own, rows), "_rollup");
    return sql`with ${list(definitions)}\nselect ${fault} as fault`;
  }

  return {
    role: "accompany",
    action,
    inserts: { into, values: by },
    needs: (["SELECT", "INSERT", "UPDATE"] as const).map((privilege) => ({ table: into, privilege })),
    fromDeleted: (rows, label) => adding(sql`${rows} as ${name(own.name)}`, label),
    statement: (_, rows) => statement(rows),
    async apply({ tx, rows }) {
      const [done] = await tx.rows<{ fault: string | null }>(statement(rows));
      if (done?.fault) throw new RowFault(done.fault);
      return {};
    },
  };
}

function totalsOf(into: Table, action: RollupDetails): Total[] {
  const aggregates = (["sum", "min", "max"] as const).flatMap((kind) =>
    Object.entries(action[kind] ?? {}).map(([wanted, expression]): Total => {
      const target = findColumn(into, wanted);
      const value = sql`${sql.raw(kind)}(${fragment(expression)})`;
      return {
        column: target,
        value: kind === "sum" && target.notNull ? sql`coalesce(${value}, '0')` : value,
        merge: MERGES[kind],
      };
    }),
  );
  return action.count
    ? [{ column: findColumn(into, action.count), value: sql`count(*)`, merge: MERGES.sum }, ...aggregates]
    : aggregates;
}

function requireEachOnce(into: Table, filled: Column[]): void {
  const twice = filled.find((each, index) => filled.indexOf(each) !== index || each.generated);
  if (twice)
    throw new BindError(
      `column "${twice.name}" is ${twice.generated ? "generated, so it takes no value" : "given two values"}.`,
    );
  const missing = into.columns.find((each) => each.notNull && !each.hasDefault && !filled.includes(each));
  if (missing)
    throw new BindError(
      `column "${missing.name}" of "${displayName(into)}" is NOT NULL and has no default. Give it a value.`,
    );
}

/** Throws where there is no such index, without which two batches could each start the same total. */
async function uniqueIndexTakesNulls(tx: Transaction, into: Table, columns: string[]): Promise<boolean> {
  const [found] = await tx.rows<{ takesNulls: boolean | null; remedy: string }>(sql`
    select bool_or(to_jsonb(pg_index) ->> 'indnullsnotdistinct' is not distinct from 'true') as "takesNulls",
      format('CREATE UNIQUE INDEX ON %s (%s);', ${text(into.oid)}::oid::regclass,
        (select string_agg(quote_ident(name), ', ') from unnest(${texts(columns)}) as name)) as remedy
    from pg_index
    where indrelid = ${text(into.oid)}::oid and indisunique and indisvalid and indimmediate and indpred is null and indnkeyatts = ${columns.length}
      and ${texts(columns)} <@ array(
        select attname::text from pg_attribute where attrelid = indrelid and attnum = any((indkey::int2[])[0:indnkeyatts - 1]))`);
  if (typeof found?.takesNulls === "boolean") return found.takesNulls;
  throw new BindError(
    `"${displayName(into)}" needs a unique index on just the columns of by, so that each total has one row.`,
    found?.remedy,
  );
}
