import { type SQL, sql } from "drizzle-orm";
import { inWords } from "../../core/words.ts";
import type { Action } from "../../policy/types.ts";
import { type Column, displayName, type Table } from "../../postgres/catalog/catalog.ts";
import type { Undo } from "../../postgres/change.ts";
import { RowFault } from "../../postgres/client/errors.ts";
import { type RowSet, rowsOf } from "../../postgres/rows.ts";
import { aliased, cast, fragment, image, list, name } from "../../postgres/sql.ts";
import { BindError, type Binder, compiles, findColumn, findTable } from "../../rule/binder.ts";
import type { Claimed } from "../../rule/claimed.ts";
import type { DatabaseStep } from "../../rule/rule.ts";
import { changeTo, storedColumns } from "../../saved/change.ts";
import type { CopyDetails } from "./index.ts";

export async function bind(binder: Binder, action: Action & CopyDetails): Promise<DatabaseStep> {
  const into = await findTable(binder.catalog, action.into);
  const columns = action.columns ?? wholeRow(binder.table, into);
  const named = Object.keys(columns).map((wanted) => findColumn(into, wanted));
  const missing = into.columns.find((each) => each.notNull && !each.hasDefault && !named.includes(each));
  if (missing) {
    throw new BindError(
      `column "${missing.name}" of "${displayName(into)}" is NOT NULL and has no default. Give it a value.`,
    );
  }

  const copied: (Column & { value: SQL })[] = [];
  for (const [wanted, expression] of Object.entries(columns)) {
    await binder.part(["copy", "columns", wanted], async () => {
      const target = findColumn(into, wanted);
      if (target.generated)
        throw new BindError(`column "${target.name}" is generated, so it takes no value.`);
      const value = cast(fragment(expression), target.type);
      await compiles(binder, aliased(binder.table), sql`${value} is null`);
      copied.push({ ...target, value });
    });
  }

  const names = list(copied.map((each) => name(each.name)));
  const source = (rowSet: RowSet): SQL =>
    sql`_source (_source_root, ${names}) as (
      select _batch._root, ${list(copied.map(({ value }) => value))} from ${rowsOf(binder.table, rowSet)})`;
  const insert = sql`insert into ${aliased(into, "_copy")} (${names}) overriding system value
    select ${names} from _source order by _source_root
    ${ignoresConflicts(action) ? sql`on conflict do nothing` : sql``}`;
  const statement = (rowSet: RowSet): SQL => sql`with ${source(rowSet)}\n${insert}`;

  return {
    role: "accompany",
    action,
    inserts: { into, values: copied.map((each) => ({ column: each, value: each.value })) },
    // Otherwise each later try would make another copy.
    mustFinish: "a trigger kept the values from being set",
    // With undo, the insert returns what it wrote.
    needs: [
      { table: into, privilege: "INSERT" },
      ...(binder.policy.undo ? [{ table: into, privilege: "SELECT" as const }] : []),
    ],
    warnings: warningsAbout(action, binder.table, into, named),
    statement: (_, rowSet) => statement(rowSet),

    async apply(claim, { undo }) {
      const inserted = await (undo ? copyOnRecord(claim, undo) : claim.tx.affect(statement(claim.rows)));
      // A trigger that routes rows to inheritance children inserts none here.
      const isRouted = !into.partitioned && into.descendants.length > 0;
      if (inserted < claim.size && !ignoresConflicts(action) && !isRouted) {
        throw new RowFault(`a trigger or rule kept the row from being copied into "${displayName(into)}"`);
      }
      return { counts: { conflicts: into.canConflict ? claim.size - inserted : 0 } };
    },
  };

  /**
   * Only what the insert returns is recorded, so a tombstone that was there before outlives a restore.
   * `returning` cannot name the source row; the values lead back to it.
   */
  async function copyOnRecord({ tx, rows, keys }: Claimed, undo: Undo): Promise<number> {
    const stored = storedColumns(into);
    const recording = {
      change: changeTo(into, "insert", stored),
      rows: sql`select coalesce(_key, '[]') as _key, null::text[] as _before, _after
        from _inserted left join _roots using (_values) left join ${keys} using (_root)`,
    };
    const [inserted] = await tx.rows<{ count: number }>(sql`with ${source(rows)},
      _inserted as (${insert} returning ${image("_copy", copied)} as _values, ${image("_copy", stored)} as _after),
      _roots as (select ${image("_source", copied)} as _values, min(_source_root) as _root from _source group by 1),
      ${list(await undo(tx, [recording]))}
      select count(*) from _inserted`);
    return inserted?.count ?? 0;
  }
}

const ignoresConflicts = ({ onConflict }: CopyDetails): boolean => onConflict === "ignore";

/** Every column by its name, but those that the target computes for itself. */
function wholeRow(from: Table, into: Table): Record<string, string> {
  const targetOf = ({ name }: Column): Column | undefined => into.columns.find((each) => each.name === name);
  const lacking = from.columns.filter((each) => !targetOf(each)).map(({ name }) => `"${name}"`);
  if (lacking.length > 0) {
    throw new BindError(
      `"${displayName(into)}" has no column ${inWords(lacking, "or")}, so a whole row does not fit. ` +
        'Add what is missing, or list the "columns" to copy.',
    );
  }
  const copied = from.columns.filter((each) => !targetOf(each)?.generated);
  return Object.fromEntries(copied.map(({ name }) => [name, `"${name.replaceAll('"', '""')}"`]));
}

function warningsAbout({ columns }: CopyDetails, from: Table, into: Table, filled: Column[]): string[] {
  if (!columns) return [];
  const leftOut = into.columns
    .filter(
      (each) =>
        !each.generated && !filled.includes(each) && from.columns.some(({ name }) => name === each.name),
    )
    .map(({ name }) => `"${name}"`);
  if (leftOut.length === 0) return [];
  return [
    `the copy leaves out ${inWords(leftOut, "and")}, which "${displayName(into)}" has too. ` +
      'List what should be copied, or leave "columns" out to copy the whole row.',
  ];
}
