import { type SQL, sql } from "drizzle-orm";
import type { SetAction, SetValue } from "../../policy/types.ts";
import { type Binder, compiles, findColumn, Misfit, probe } from "../binder.ts";
import { readOverwrites } from "../cascade.ts";
import type { Column, Table } from "../catalog.ts";
import { type Undo, updateOf } from "../change.ts";
import type { Cohort } from "../cohort.ts";
import type { Transaction } from "../database.ts";
import { RowFault } from "../failure.ts";
import { bindJoin } from "../join.ts";
import { isToWrite } from "../predicate.ts";
import { addressOf, isAt, keysOf, type Row, type Seed, seeded, seedOf } from "../rows.ts";
import type { DatabaseStep } from "../rule.ts";
import {
  aliased,
  all,
  any,
  asText,
  atMost,
  cast,
  column,
  fragment,
  image,
  list,
  name,
  text,
} from "../sql.ts";
import { TIME_TYPES } from "../timing.ts";
import { recordOverwrites, valuesOf } from "./record-overwrites.ts";

interface Assignment {
  column: Column;
  value: SetValue;
}

export async function bindSet(binder: Binder, action: SetAction): Promise<DatabaseStep> {
  const own = binder.table;
  const join = action.related && (await bindJoin(binder, action.related));
  const [table, alias] = join ? [join.table, join.alias] : [own, own.name];

  const assignments: Assignment[] = [];
  for (const [wanted, value] of Object.entries(action.values)) {
    await binder.part(["set", wanted], async () => {
      const assignment = { column: findColumn(table, wanted), value };
      await checkAssignment(binder, table, alias, assignment);
      assignments.push(assignment);
    });
  }

  const unstamped = all(
    assignments.flatMap((each) =>
      each.value.kind === "now" ? [sql`${column(alias, each.column.name)} is null`] : [],
    ),
  );
  const writes = list(
    assignments.map((each) => sql`${name(each.column.name)} = ${newValue(alias, each, unstamped)}`),
  );
  const pending = any(assignments.flatMap((each) => differs(alias, each) ?? []));
  const written = assignments.map((each) => each.column);
  const names = written.map((each) => each.name);
  const { change, columns } = updateOf(table, names);
  const overwrites = await readOverwrites(binder.catalog, table, names);
  const related = join && { join, pending };

  const values = image(alias, columns);
  const update = (cohort: Cohort, seed: Seed, limit?: number, keepsValues = false): SQL =>
    sql`with recursive _old as materialized (
        select _seed._root, ${column(alias, "tableoid")} as _oid, ${column(alias, "ctid")} as _tid,
          ${keepsValues ? values : sql`null`} as _before
        from ${seeded(own, seed)} ${join ? sql`join ${aliased(table, alias)} on ${join.on}` : sql``}
        where ${related ? isToWrite(cohort, related) : pending} ${atMost(limit)}
      ), _updated as (
        update ${aliased(table, alias)} set ${writes}
        from _old where ${isAt(alias, "_old")}
        returning _old.*, ${addressOf(alias)}, ${pending} as _pending, ${keepsValues ? values : sql`null`} as _after,
          ${keepsValues && overwrites.links.length > 0 ? valuesOf(written, (each) => asText(alias, each)) : sql`null`} as _values
      )`;

  async function record(tx: Transaction, undo: Undo, rows: Row[]): Promise<SQL> {
    const start = sql`select _root, 0, _oid, _tid, _values from _updated`;
    const { definitions, recordings } = recordOverwrites(overwrites, start, keysOf(rows));
    const ownRows = sql`select _key, _before, _after from _updated join ${keysOf(rows)} using (_root)`;
    return sql`, ${list([...definitions, ...(await undo(tx, [...recordings, { change, rows: ownRows }]))])}`;
  }

  const isRestamped =
    assignments.some((each) => each.value.kind === "sql") && sql`${pending} and not (${unstamped})`;
  return {
    action,
    pending: join ? undefined : pending,
    related,
    writes: assignments.map((each) => ({ column: each.column.name, isNull: each.value.kind === "null" })),
    overwrites,
    rewritten: isRestamped
      ? {
          stamps: assignments.flatMap((each) => (each.value.kind === "now" ? [each.column.name] : [])),
          condition: join
            ? sql`exists (select from ${aliased(table, alias)} where ${join.on} and ${isRestamped})`
            : isRestamped,
        }
      : undefined,
    needs: [
      { table, privilege: "SELECT" },
      { table, privilege: "UPDATE" },
    ],
    direct:
      join || table.intercepts.update
        ? undefined
        : (using, where) =>
            sql`update ${aliased(table)} set ${writes}${using ? sql`\nfrom ${using}` : sql``}\nwhere ${where}`,
    statement: (cohort, seed) => sql`${update(cohort, seed)}\nselect count(*) from _updated`,

    async apply(tx, cohort, rows, { undo, limit }) {
      const [result] = await tx.rows<{
        undone: boolean;
        moved: [root: number, oid: string, tid: string][];
      }>(sql`
        ${update(cohort, seedOf(rows), join && limit, undo !== undefined)}${undo ? await record(tx, undo, rows) : sql``}
        select
          (select count(*) from _updated where not _pending) < (select count(distinct (_oid, _tid)) from _old) as undone,
          ${join ? sql`'[]'::json` : sql`to_json(array(select json_build_array(_root, oid, tid) from _updated))`} as moved`);
      if (result?.undone && table.intercepts.update)
        throw new RowFault("a trigger kept the values from being set");
      const addresses = new Map(result?.moved.map(([root, oid, tid]) => [root, { oid, tid }]));
      return { rows: rows.map((row, index) => ({ ...row, ...addresses.get(index + 1) })) };
    },
  };
}

function newValue(alias: string, { column: target, value }: Assignment, unstamped: SQL): SQL {
  const current = column(alias, target.name);
  switch (value.kind) {
    case "null":
      return sql`null`;
    case "literal":
      return sql`(select ${cast(text(value.text), target.type)})`;
    case "now":
      return sql`coalesce(${current}, ${cast(sql`now()`, target.type)})`;
    case "sql":
      // Once only: a hash of a hash is another value.
      return sql`case when ${unstamped} then ${cast(fragment(value.sql), target.type)} else ${current} end`;
  }
}

/** Compared as text, because some types, such as json, have no equality. */
function differs(alias: string, { column: target, value }: Assignment): SQL | undefined {
  const current = column(alias, target.name);
  switch (value.kind) {
    case "null":
      return sql`${current} is distinct from null`;
    case "literal":
      return sql`${current}::text is distinct from (select ${cast(text(value.text), target.fullType)}::text)`;
    case "now":
      return sql`${current} is null`;
    case "sql":
      return undefined;
  }
}

async function checkAssignment(
  binder: Binder,
  table: Table,
  alias: string,
  assignment: Assignment,
): Promise<void> {
  const { column: target, value } = assignment;
  const it = `column "${target.name}"`;
  if (target.generated) throw new Misfit(`${it} is generated, so it cannot be set.`);
  if (table.key.includes(target.name))
    throw new Misfit(`${it} is part of the table's key, so it cannot be set.`);

  if (value.kind === "null" && target.notNull)
    throw new Misfit(`${it} is NOT NULL, so it cannot be set to null.`);
  if (value.kind === "now") {
    if (!TIME_TYPES.includes(target.baseType))
      throw new Misfit(`${it} is ${target.fullType}, so now() cannot stamp it.`);
    if (target.notNull)
      throw new Misfit(`now() stamps only where null, and ${it} is NOT NULL. Use a nullable column.`);
  }
  if (value.kind === "sql") {
    await compiles(binder, aliased(table, alias), sql`${cast(fragment(value.sql), target.type)} is null`);
  }
  if (value.kind === "literal") {
    if (/^(time|date)/.test(target.baseType) && /\b(now|today|tomorrow|yesterday)\b/i.test(value.text)) {
      throw new Misfit(
        `"${value.text}" is another value each time, so ${it} would never be done. Write now().`,
      );
    }
    const [stored, whole] = [target.fullType, target.type].map((type) => cast(text(value.text), type));
    const read = await probe<{ cut: boolean }>(
      binder,
      sql`select ${stored}::text <> ${whole}::text as cut`,
      `the value does not fit ${it}`,
    );
    if (read?.cut && ["varchar", "bpchar"].includes(target.baseType)) {
      throw new Misfit(`the value is too long for ${it}, which is ${target.fullType}.`);
    }
  }
}
