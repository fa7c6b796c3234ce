import { type SQL, sql } from "drizzle-orm";
import type { CopyAction } from "../../policy/types.ts";
import { type Binder, compiles, findColumn, findTable, Misfit } from "../binder.ts";
import { type Column, displayName } from "../catalog.ts";
import { changeTo, storedColumns } from "../change.ts";
import { keysOf, type Seed, seeded, seedOf } from "../rows.ts";
import type { DatabaseStep } from "../rule.ts";
import { aliased, cast, fragment, image, list, name } from "../sql.ts";

export async function bindCopy(binder: Binder, action: CopyAction): Promise<DatabaseStep> {
  const into = await findTable(binder.catalog, action.into);
  const named = Object.keys(action.columns).map((wanted) => findColumn(into, wanted));
  const missing = into.columns.find((each) => each.notNull && !each.hasDefault && !named.includes(each));
  if (missing) {
    throw new Misfit(
      `column "${missing.name}" of "${displayName(into)}" is NOT NULL and has no default. Give it a value.`,
    );
  }

  const copied: (Column & { value: SQL })[] = [];
  for (const [wanted, expression] of Object.entries(action.columns)) {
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
    on conflict do nothing`;
  const statement = (seed: Seed): SQL => sql`with ${source(seed)}\n${insert}`;

  return {
    action,
    needs: [{ table: into, privilege: "INSERT" }],
    statement,

    async apply(tx, rows, { undo }) {
      if (!undo) {
        await tx.affect(statement(seedOf(rows)));
        return rows;
      }
      // Only what the insert returns is recorded, so a tombstone that was there before outlives a restore.
      // `returning` cannot name the source row; the values lead back to it.
      const columns = storedColumns(into);
      await tx.affect(sql`with ${source(seedOf(rows))},
        _inserted as (${insert} returning ${image("_copy", copied)} as _values, ${image("_copy", columns)} as _after),
        _roots as (select ${image("_source", copied)} as _values, min(_source_root) as _root from _source group by 1),
        _changed as (
          select coalesce(_key, '[]') as _key, null::text[] as _before, _after
          from _inserted left join _roots using (_values) left join ${keysOf(rows)} using (_root))
        ${await undo(tx, changeTo(into, "insert", columns))}`);
      return rows;
    },
  };
}
