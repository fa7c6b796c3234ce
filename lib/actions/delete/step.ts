import { type SQL, sql } from "drizzle-orm";
import type { Action } from "../../policy/types.ts";
import { displayName, type ForeignKey, type Table } from "../../postgres/catalog/catalog.ts";
import { RowFault } from "../../postgres/client/errors.ts";
import {
  type Cascade,
  deletes,
  type Link,
  overlaps,
  readCascade,
  towards,
} from "../../postgres/family/links.ts";
import { numbersOf, reach, viaAny } from "../../postgres/family/reach.ts";
import { isAmong, isAtAny, type RowSet } from "../../postgres/rows.ts";
import { BindError, type Binder, findTable } from "../../postgres/rule/binder.ts";
import type { DatabaseStep } from "../../postgres/rule/rule.ts";
import { ALWAYS, aliased, list, name, only } from "../../postgres/sql.ts";
import { readHomes, recordDeletion } from "../../undo/record-deletion.ts";
import type { DeleteDetails } from "./index.ts";

export async function bind(
  binder: Binder,
  action: Action & DeleteDetails,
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
    throw new BindError(
      `no chain of foreign keys leads from "${displayName(stranger)}" to "${displayName(table)}". ` +
        `List the tables between them in "with" too.`,
    );
  }
  const homes = await readHomes(catalog, table);
  const ownWork = [...new Set(cascade.links.filter(isOurs).map(({ child }) => child))];

  return {
    role: "remove",
    action,
    cascade,
    pending: ALWAYS,
    needs: [table, ...ownWork].map((each) => ({ table: each, privilege: "DELETE" })),
    sweep:
      ownWork.length > 0 || table.intercepts.delete
        ? undefined
        : (using, where) =>
            sql`delete from ${aliased(table)}${using ? sql`\nusing ${using}` : sql``}\nwhere ${where}`,
    statement: (_, rowSet) => deletion(cascade, ownWork, rowSet),

    async apply(claim, { undo }) {
      if (undo) await recordDeletion(claim, cascade, homes, undo);
      const deleted = await claim.tx.affect(deletion(cascade, ownWork, claim.rows));
      // Otherwise a row that stays would get a tombstone, or lose its files.
      if (deleted < claim.size) throw new RowFault("a trigger or rule kept the row from being deleted");
      return {};
    },
  };
}

/** The foreign key whose references an earlier `set` always clears. */
function detachedBy({ action, related, writes = {} }: DatabaseStep): ForeignKey[] {
  const key = related?.join.key;
  const isWholeKey =
    key?.child === related?.join.table.oid && key?.childColumns.length === related?.join.pairs.length;
  const clears = related?.join.pairs.some(({ theirs }) => writes[theirs] === "null");
  return key && isWholeKey && clears && action.if === true ? [key] : [];
}

const isOurs = ({ effect }: Link): boolean => effect === "with";

/** One statement, at whose end the keys are checked, so that any order of tables will do, even a cycle. */
function deletion(cascade: Cascade, ownWork: Table[], rowSet: RowSet): SQL {
  const { root, links } = cascade;
  const last = sql`delete from ${aliased(root)} where ${isAmong(root, rowSet)}`;
  if (ownWork.length === 0) return last;
  const first = ownWork.map((table, index) => {
    const numbers = numbersOf(links.filter((link) => isOurs(link) && link.child === table));
    const rows = sql`select _oid, _tid from _reach where ${viaAny("_reach", numbers)}
      ${overlaps(table, root) ? sql`except select _oid, _tid from _reach where _link = 0` : sql``}`;
    return sql`${name(`_with_${index}`)} as (delete from ${only(table)} where ${isAtAny(table, rows)})`;
  });
  return sql`with recursive ${list([reach(cascade, towards(cascade, ownWork), rowSet), ...first])}\n${last}`;
}
