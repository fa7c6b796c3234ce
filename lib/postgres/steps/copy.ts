import { type SQL, sql } from "drizzle-orm";
import { inWords } from "../../policy/suggest.ts";
import type { CopyAction } from "../../policy/types.ts";
import { type Binder, compiles, findColumn, findTable, Misfit } from "../binder.ts";
import { type Column, displayName, type Table } from "../catalog.ts";
import { changeTo, storedColumns, type Undo } from "../change.ts";
import type { Transaction } from "../database.ts";
import { RowFault } from "../failure.ts";
import { keysOf, type Row, type Seed, seeded, seedOf } from "../rows.ts";
import type { DatabaseStep } from "../rule.ts";
import { aliased, cast, fragment, image, list, name } from "../sql.ts";

export async function bindCopy(binder: Binder, action: CopyAction): Promise<DatabaseStep> {
  const into = await findTable(binder.catalog, action.into);
  const columns = action.columns ?? wholeRow(binder.table, into);
  const named = Object.keys(columns).map((wanted) => findColumn(into, wanted));
  const missing = into.columns.find((each) => each.notNull && !each.hasDefault && !named.includes(each));
  if (missing) {
    throw new Misfit(
      `column "${missing.name}" of "${displayName(into)}" is NOT NULL and has no default. Give it a value.`,
    );
  }

  const copied: (Column & { value: SQL })[] = [];
  for (const [wanted, expression] of Object.entries(columns)) {
    await binder.part(["copy", "columns", wanted], async () => {
      const target = findColumn(into, wanted);
      if (target.generated) throw new Misfit(`column "${target.name}" is generated, so it takes no value.`);
      const value = cast(fragment(expression), target.type);
      await compiles(binder, aliased(binder.table), sql`${value} is null`);
      copied.push({ ...target, value });
    });
  }

  const names = list(copied.map((each) => name(each.name)));
  const source = (seed: Seed): SQL =>
    sql`_source (_source_root, ${names}) as (
      select _seed._root, ${list(copied.map(({ value }) => value))} from ${seeded(binder.table, seed)})`;
  const insert = sql`insert into ${aliased(into, "_copy")} (${names}) overriding system value
    select ${names} from _source order by _source_root
    ${ignoresConflicts(action) ? sql`on conflict do nothing` : sql``}`;
  const statement = (seed: Seed): SQL => sql`with ${source(seed)}\n${insert}`;

  return {
    action,
    needs: [{ table: into, privilege: "INSERT" }],
    copies: { into, columns: named },
    statement: (_, seed) => statement(seed),

    async apply(tx, _, rows, { undo }) {
      const inserted = await (undo ? copyOnRecord(tx, undo, rows) : tx.affect(statement(seedOf(rows))));
      // A trigger that routes rows to inheritance children inserts none here.
      const isRouted = !into.partitioned && into.descendants.length > 0;
      if (inserted < rows.length && !ignoresConflicts(action) && !isRouted) {
        throw new RowFault(`a trigger or rule kept the row from being copied into "${displayName(into)}"`);
      }
      return { rows, conflicts: into.canConflict ? rows.length - inserted : 0 };
    },
  };

  /**
   * Only what the insert returns is recorded, so a tombstone that was there before outlives a restore.
   * `returning` cannot name the source row; the values lead back to it.
   */
  async function copyOnRecord(tx: Transaction, undo: Undo, rows: Row[]): Promise<number> {
    const stored = storedColumns(into);
    const recording = {
      change: changeTo(into, "insert", stored),
      rows: sql`select coalesce(_key, '[]') as _key, null::text[] as _before, _after
        from _inserted left join _roots using (_values) left join ${keysOf(rows)} using (_root)`,
    };
    const [inserted] = await tx.rows<{ count: number }>(sql`with ${source(seedOf(rows))},
      _inserted as (${insert} returning ${image("_copy", copied)} as _values, ${image("_copy", stored)} as _after),
      _roots as (select ${image("_source", copied)} as _values, min(_source_root) as _root from _source group by 1),
      ${list(await undo(tx, [recording]))}
      select count(*) from _inserted`);
    return inserted?.count ?? 0;
  }
}

const ignoresConflicts = ({ columns, onConflict = columns ? "ignore" : "fail" }: CopyAction): boolean =>
  onConflict === "ignore";

/** Every column by its name, but those that the target computes for itself. */
function wholeRow(from: Table, into: Table): Record<string, string> {
  const targetOf = ({ name }: Column): Column | undefined => into.columns.find((each) => each.name === name);
  const lacking = from.columns.filter((each) => !targetOf(each)).map(({ name }) => `"${name}"`);
  if (lacking.length > 0) {
    throw new Misfit(
      `"${displayName(into)}" has no column ${inWords(lacking, "or")}, so a whole row does not fit. ` +
        'Add what is missing, or list the "columns" to copy.',
    );
  }
  const copied = from.columns.filter((each) => !targetOf(each)?.generated);
  return Object.fromEntries(copied.map(({ name }) => [name, `"${name.replaceAll('"', '""')}"`]));
}
