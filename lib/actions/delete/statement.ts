import { type SQL, sql } from "drizzle-orm";
import { isOwnWrite } from "../../postgres/account.ts";
import { overlaps, type Table } from "../../postgres/catalog/catalog.ts";
import { RowsChanged } from "../../postgres/client/errors.ts";
import { isAmong, isAt, isAtAny, type RowSet, rowSetOf } from "../../postgres/rows.ts";
import { aliased, all, any, column, list, name, qualified, unionAll } from "../../postgres/sql.ts";
import type { Claimed } from "../../rule/claimed.ts";
import {
  coveredBy,
  type Family,
  inOrder,
  isLoose,
  type Link,
  numbersOf,
  towards,
} from "../../rule/family/links.ts";
import { lockedLinks } from "../../rule/family/locks.ts";
import { reachOnce, viaAny } from "../../rule/family/reach.ts";
import { areEqualities, sideOf } from "../../rule/pairs.ts";

import { type Need, needsToLock } from "../../rule/rule.ts";

/* One statement, at whose end the keys are checked, so that any order of tables will do, even a cycle. */

interface Deletion {
  statement(rows: RowSet): SQL;
  /** Runs it, and returns how many of the claimed rows it deleted. */
  run(claim: Claimed): Promise<number>;
  /** It is one plain `DELETE`, which leaves the family to the foreign keys. */
  isPlain: boolean;
  mustLock: Link[];
  needs: Need[];
}

const isOurs = ({ effect }: Link): boolean => effect === "with";

export function deletionOf({ root, links }: Family, takesRoot: boolean): Deletion {
  const own = (rows: RowSet): SQL => sql`delete from ${aliased(root)} where ${isAmong(root, rows)}`;
  const path = towards(links, links.filter(isOurs));
  if (path.length === 0) {
    return {
      statement: own,
      run: ({ tx, rows }) => tx.affect(own(rows)),
      isPlain: true,
      mustLock: [],
      needs: [],
    };
  }

  const ordered = path.every((link) => isPlainKey(link) && !overlaps(link.child, root))
    ? inOrder(path)
    : undefined;
  const deleted = [...new Set(path.filter(isOurs).map(({ child }) => child))];
  function statement(rows: RowSet): SQL {
    const family = ordered ? byKeys(root, ordered, rows) : byAddresses(root, path, deleted, rows, takesRoot);

    return sql`with recursive ${list(family)},
        _deleted_own as (${takesRoot ? sql`${own(rows)} returning 1` : sql`select where false`})
        select (select count(*) from _deleted_own) as rows`;
  }
  return {
    statement,
    async run(claim) {
      const [done] = await claim.tx.rows<{ rows: number; hasGrown: boolean }>(
        sql`${statement(claim.rows)}, ${hasGrown(claim, links)} as "hasGrown"`,
      );
      if (done?.hasGrown) throw new RowsChanged("a row joined its family after that was locked");
      return done?.rows ?? 0;
    },
    isPlain: false,
    mustLock: ordered ? [] : path,
    needs: [
      ...deleted.map((table): Need => ({ table, privilege: "DELETE" })),
      ...path.flatMap((link): Need[] =>
        isOurs(link) ? [{ table: link.child, privilege: "SELECT" }] : needsToLock(link.child),
      ),
    ],
  };
}

/** The statement meets a row that was not locked, tested, recorded and rid of its resources. We may have moved a row ourselves. */
function hasGrown({ groupSet, rows, looseChildren = rowSetOf([]) }: Claimed, links: Link[]): SQL {
  const locked = numbersOf(lockedLinks(groupSet));
  const watched = links.filter((link) => isLoose(link) && locked.includes(link.number));
  if (watched.length === 0) return sql`false`;
  const arrivals = [...new Set(watched.map(({ child }) => child))].map(
    (child) =>
      sql`exists (select from _new join ${aliased(child, "_row")} on ${isAt("_row", "_new")} where not ${isOwnWrite(sql`_row.xmin`)})`,
  );
  return sql`(with recursive ${reachOnce(towards(links, watched), rows)},
    _new as materialized (
      select _oid, _tid from _reach where ${viaAny("_reach", numbersOf(watched))} except select _oid, _tid from ${looseChildren.relation})
    select ${any(arrivals)})`;
}

/** Its children can be found from the values of their parent's row alone. */
export const isPlainKey = ({ parent, from, pairs, parentFilter, isShareable }: Link): boolean =>
  !isShareable &&
  parent === from &&
  (parent.partitioned || parent.descendants.length === 0) &&
  !parentFilter &&
  areEqualities(pairs);

/**
 * From the top down, each table by the keys of the rows that have just been deleted or locked above it. So no row is
 * visited twice, and one that passes to another parent meanwhile stays, with all that hangs on it.
 */
function byKeys(root: Table, links: Link[], rows: RowSet): SQL[] {
  const passedOn = (alias: string, number: number): SQL => {
    const referred = links
      .filter(({ causes }) => causes.includes(number))
      .flatMap(({ pairs }) => pairs.map(({ ours }) => ours));
    return referred.length > 0 ? list([...new Set(referred)].map((each) => column(alias, each))) : sql`1`;
  };
  const levels = links.map((link) => {
    const { child, pairs, causes, number } = link;
    const parents = causes.map(
      (cause) =>
        sql`select ${list(pairs.map(({ ours, oursAs }) => sideOf("_parent", ours, oursAs)))} from ${name(`_deleted_${cause}`)} as _parent`,
    );
    const keys = list(pairs.map(({ theirs, theirsAs }) => sideOf(child.name, theirs, theirsAs)));
    const found = sql`from ${coveredBy(link, child)} where ${all([sql`(${keys}) in (${unionAll(parents)})`, link.filter])}`;
    const values = passedOn(child.name, number);
    const query = isOurs(link)
      ? sql`delete ${found} returning ${values}`
      : sql`select ${values} ${found} for update of ${name(child.name)}`;
    return sql`${name(`_deleted_${number}`)} as (${query})`;
  });
  return [
    sql`_deleted_0 as (select ${passedOn(root.name, 0)} from ${aliased(root)} where ${isAmong(root, rows)})`,
    ...levels,
  ];
}

/** For tables that lead back to themselves. All the rows are locked by now, so their addresses stand. */
function byAddresses(root: Table, links: Link[], tables: Table[], rows: RowSet, takesRoot: boolean): SQL[] {
  const deletions = tables.map((table, index) => {
    const numbers = numbersOf(links.filter((link) => isOurs(link) && link.child === table));
    const addresses = sql`select _oid, _tid from _reach where ${viaAny("_reach", numbers)}
      ${takesRoot && overlaps(table, root) ? sql`except select _oid, _tid from _reach where _link = 0` : sql``}`;
    return sql`${name(`_deleted_${index}`)} as (delete from ${qualified(table)} where ${isAtAny(table, addresses)} returning 1)`;
  });
  return [reachOnce(links, rows), ...deletions];
}
