import { type SQL, sql } from "drizzle-orm";
import type { DeleteAction } from "../../policy/types.ts";
import { type Binder, findTable, Misfit } from "../binder.ts";
import { deletes, overlaps, readCascade, restricts } from "../cascade.ts";
import { displayName, type ForeignKey, type Table } from "../catalog.ts";
import { RowFault } from "../failure.ts";
import { type Descendant, readDescendants } from "../reach.ts";
import { isAmong, type Seed, SHOWN_SEED, seedOf } from "../rows.ts";
import type { DatabaseStep } from "../rule.ts";
import { ALWAYS, aliased, list, name } from "../sql.ts";
import { readHeirs, recordDeletion } from "./record-deletion.ts";

export async function bindDelete(
  binder: Binder,
  action: DeleteAction,
  earlier: DatabaseStep[],
): Promise<DatabaseStep> {
  const { table, catalog } = binder;
  const alongWith: Table[] = [];
  for (const each of action.with) alongWith.push(await findTable(catalog, each));
  const cascade = await readCascade(catalog, table, alongWith, earlier.flatMap(detachedBy));
  const stranger = alongWith.find(
    (each) => !cascade.links.some((link) => deletes(link) && overlaps(link.child, each)),
  );
  if (stranger) {
    throw new Misfit(
      `no chain of foreign keys leads from "${displayName(stranger)}" to "${displayName(table)}". ` +
        `List the tables between them in "with" too.`,
    );
  }
  const heirs = await readHeirs(catalog, cascade);
  const ownWork = [
    ...new Set(cascade.links.filter(({ effect }) => effect === "with").map(({ child }) => child)),
  ];

  return {
    action,
    cascade,
    pending: ALWAYS,
    needs: [table, ...ownWork].map((each) => ({ table: each, privilege: "DELETE" })),
    direct:
      ownWork.length > 0 || table.intercepts.delete
        ? undefined
        : (using, where) =>
            sql`delete from ${aliased(table)}${using ? sql`\nusing ${using}` : sql``}\nwhere ${where}`,
    statement: (seed) =>
      deletion(
        table,
        seed,
        ownWork.map((each) => [each, SHOWN_SEED]),
      ),

    async apply(tx, rows, { undo }) {
      const followed = cascade.links.filter((link) =>
        undo ? !restricts(link) : ownWork.length > 0 && deletes(link),
      );
      const descendants = await readDescendants(tx, cascade, followed, rows);
      if (undo) await recordDeletion(tx, heirs, undo, table, rows, descendants);

      const own = new Set(descendants.length > 0 ? rows.map(({ oid, tid }) => oid + tid) : []);
      const inTable = (each: Table): Descendant[] =>
        descendants.filter(
          ({ link, oid, tid }) => link.effect === "with" && link.child === each && !own.has(oid + tid),
        );
      const deleted = await tx.affect(
        deletion(
          table,
          seedOf(rows),
          ownWork.map((each) => [each, seedOf(inTable(each))]),
        ),
      );
      // Otherwise a row that stays would get a tombstone, or lose its files.
      if (deleted < rows.length) throw new RowFault("a trigger or rule kept the row from being deleted");
      return [];
    },
  };
}

/** The foreign key whose references an earlier `set` always clears. */
function detachedBy({ action, related, writes = [] }: DatabaseStep): ForeignKey[] {
  const key = related?.join.key;
  const isWholeKey =
    key?.child === related?.join.table.oid && key?.childColumns.length === related?.join.pairs.length;
  const clears = writes.some(
    ({ column, isNull }) => isNull && related?.join.pairs.some(({ theirs }) => theirs === column),
  );
  return key && isWholeKey && clears && action.if === true ? [key] : [];
}

/** One statement, at whose end the keys are checked, so that any order of tables will do, even a cycle. */
function deletion(table: Table, seed: Seed, descendants: [Table, Seed][]): SQL {
  const remove = (from: Table, rows: Seed): SQL =>
    sql`delete from ${aliased(from)} where ${isAmong(from, rows)}`;
  const first = descendants.map(
    ([from, rows], index) => sql`${name(`_with_${index}`)} as (${remove(from, rows)})`,
  );
  return first.length > 0 ? sql`with ${list(first)}\n${remove(table, seed)}` : remove(table, seed);
}
