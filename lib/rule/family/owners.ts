import { type SQL, sql } from "drizzle-orm";
import { columnsNamed, type ForeignKey, overlaps, type Table } from "../../postgres/catalog/catalog.ts";
import { type Candidate, hasKeyIn, isAt, type RowSet } from "../../postgres/rows.ts";
import { aliased, all, any, fragment, integer, paired, unionAll } from "../../postgres/sql.ts";
import type { Binder } from "../binder.ts";
import { matching, pairsOf } from "../pairs.ts";

import { type GroupSet, linksOf, removesRows, topOf } from "../rule.ts";
import { keysFrom, keysInto, projected } from "./graph.ts";
import { childOf, deletes, type Link, numbersOf, type OwnerKey, towards } from "./links.ts";
import { descent, GIVEN, recursion, viaAny } from "./reach.ts";

/*
 * `with: all` follows keys that nobody has looked at, and one of them may lead to somebody else's row: another user's
 * login, which the user who goes only created. Whose a row is can be read from its own keys into the policy's table.
 * It is somebody else's if it refers to another row there more firmly than to the one that goes. Such a row blocks.
 */

/** The child's keys into the policy's table. Undefined where no row that the link leads to can be somebody else's. */
export async function readOwners(
  { catalog, graph, table }: Binder,
  { key: followed, child }: Link,
): Promise<OwnerKey[] | undefined> {
  const isSame = (a: ForeignKey, b?: ForeignKey): boolean => a.name === b?.name && a.child === b.child;
  const own = keysFrom(graph, child);
  const owners: OwnerKey[] = [];
  for (const key of keysInto(graph, table).filter((each) => own.some((other) => isSame(each, other)))) {
    const isFirm = columnsNamed(child, key.childColumns).every(({ notNull }) => notNull);
    owners.push({ key, parent: await catalog.table(key.parent), isFirm });
  }
  const direct = owners.find(({ key }) => isSame(key, followed));
  const mayBeAnothers = direct ? !direct.isFirm && owners.some(({ isFirm }) => isFirm) : owners.length > 0;
  return mayBeAnothers ? owners : undefined;
}

/** A query for `(_oid, _tid)`: the rows to which the row `alias` refers more firmly than to the row `_owner`. */
function firmerOwners({ child, owners = [] }: Link, alias: string): SQL {
  const refersTo = ({ key }: OwnerKey, parent: string): SQL =>
    all([
      matching(pairsOf(key), alias, parent),
      key.declared?.where ? projected(fragment(key.declared.where), child, alias) : undefined,
    ]);
  return unionAll(
    owners.map((owner) => {
      const asFirm = owners.filter(({ isFirm }) => isFirm || !owner.isFirm);
      return sql`select _other.tableoid as _oid, _other.ctid as _tid from ${aliased(owner.parent, "_other")}
        where (${any(asFirm.map((each) => refersTo(each, "_owner")))}) is not true and ${refersTo(owner, "_other")}`;
    }),
  );
}

/** With the link's child in scope: the row is not that of `row`, which is one of `table`. */
export const isAnothers = (link: Link, table: Table, row: Candidate): SQL =>
  sql`exists (select from ${aliased(table, "_owner")}
    where ${hasKeyIn(table, [row.key], "_owner")} and exists (${firmerOwners(link, link.child.name)}))`;

const policyTable = ({ rule }: GroupSet): Table => topOf(rule)?.groupSet.rule.table ?? rule.table;

const joinOwner = (groupSet: GroupSet, relation: string): SQL =>
  sql`join ${aliased(policyTable(groupSet), "_owner")}
    on _owner.ctid = ${sql.raw(relation)}._owner_tid and _owner.tableoid = ${sql.raw(relation)}._owner_oid`;

/** The links that are read to tell whose the rows are: every way by which the steps delete from a table that has `owners`. */
export function ownershipLinks(groupSet: GroupSet): Link[] {
  const deleting = linksOf(groupSet).filter(deletes);
  const tables = deleting.filter(({ owners }) => owners).map(({ child }) => child);
  return towards(
    deleting,
    deleting.filter(({ child }) => tables.some((table) => overlaps(table, child))),
  );
}

/**
 * For a `with recursive` that has `_reach`. `_doubtful`: the rows of each family to which every way leads through
 * somebody else's row, so not one that a cascade takes anyway. `_taker` is another of the given rows that does take it.
 * `clearing` gives the links to those rows that an earlier step takes off a link.
 */
export function doubtfulRows(groupSet: GroupSet, rows: RowSet, clearing: (link: Link) => Link[]): SQL {
  const table = policyTable(groupSet);
  const top = topOf(groupSet.rule);
  const start = top
    ? sql`select _root, 0, _oid, _tid, _owner.tableoid, _owner.ctid, true
        from ${rows.relation} join ${aliased(table, "_owner")} on ${hasKeyIn(table, [top.row.key], "_owner")}`
    : sql`select _root, 0, _oid, _tid, _oid, _tid, true from ${rows.relation}`;
  const levels = ownershipLinks(groupSet).map((link) => {
    const owner = overlaps(link.child, table)
      ? sql`_child.tableoid, _child.ctid`
      : sql`_level._owner_oid, _level._owner_tid`;
    const cleared = numbersOf(clearing(link));
    const isCleared = sql`exists (select from _reach
      where ${viaAny("_reach", cleared)} and _reach._root = _level._root and ${isAt("_child", "_reach")})`;
    return sql`select _level._root, ${integer(link.number)}, _child.tableoid, _child.ctid, ${owner},
        ${all([sql`_level._is_own`, link.owners && sql`not exists (${firmerOwners(link, "_child")})`])}
      ${descent(link)} ${link.owners ? joinOwner(groupSet, "_level") : sql``}
      ${cleared.length > 0 ? sql`where not ${isCleared}` : sql``}`;
  });
  const taken = sql`select _root as _taker, _oid, _tid from _owned
    where _is_own and _link > 0 and exists (select from _owned where not _is_own)`;
  return sql`_owned (_root, _link, _oid, _tid, _owner_oid, _owner_tid, _is_own) as materialized (${recursion("_owned", start, levels)}),
    _doubtful as materialized (
      select _root, _link, _oid, _tid, _owner_oid, _owner_tid, min(_taker) as _taker
      from ${paired(sql`select * from _owned where not _is_own`, taken, "_oid, _tid")} as _each
      where _root is not null group by 1, 2, 3, 4, 5, 6 having bool_or(_taker = _root) is not true)`;
}

/** After `doubtfulRows`, as an obstacle's query. The other owner is in nobody's way if it goes too. */
export function blockedByOwners(groupSet: GroupSet, link: Link): SQL {
  const others = sql`select _doubtful._root, _doubtful._taker, _others._oid, _others._tid
    from _doubtful join ${childOf(link)} on ${viaAny("_doubtful", [link.number])} and ${isAt("_child", "_doubtful")}
    ${joinOwner(groupSet, "_doubtful")}, lateral (${firmerOwners(link, "_child")}) as _others`;
  return sql`select _root, ${removesRows(groupSet) ? sql`coalesce(_taker, _by)` : sql`_taker`}
    from ${paired(others, GIVEN, "_oid, _tid")} as _owners where _root is not null`;
}
