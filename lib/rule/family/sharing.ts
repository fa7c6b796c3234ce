import { type SQL, sql } from "drizzle-orm";
import { isAt, type RowSet, rowsOf } from "../../postgres/rows.ts";
import { aliased, column, list, name, paired } from "../../postgres/sql.ts";
import { columnsOn } from "../pairs.ts";

import { isToWrite, isUnshared } from "../predicate.ts";
import type { RelatedWrite } from "../rule.ts";
import { type GroupSet, isDatabaseStep, type Join, linksOf, removesRows } from "../rule.ts";
import { type Link, parentOf, towards } from "./links.ts";
import { GIVEN, parentsIn, reachOnce, viaAny } from "./reach.ts";

/*
 * Where a link's parent columns are not unique, one child can have several parents: a blob that two attachments refer
 * to, or rows that are joined by an email address. `descent` leaves such a child until its last parents go.
 */

/**
 * A query for `(_root, _oid, _tid)`: one parent outside the batch for each value that the batch shares. While that one
 * is locked it cannot go, so two batches cannot each leave a child for the other's sake.
 */
export function otherParents(groupSet: GroupSet, link: Link, rows: RowSet): SQL {
  const shared = columnsOn("ours", link.pairs);
  const values = list(shared.map((each) => column("_parent", each)));
  const names = list(shared.map((_, index) => name(`_value_${index}`)));
  const above = towards(linksOf(groupSet), [link]).filter(
    (each) => each !== link || link.causes.includes(link.number),
  );
  return sql`with recursive ${reachOnce(above, rows)},
      _shared (_root, ${names}) as materialized (select _reach._root, ${values} from _reach ${parentsIn(link, "_reach")}),
      _others (_oid, _tid, ${names}) as materialized (
        select distinct on (${values}) _parent.tableoid, _parent.ctid, ${values} from ${parentOf(link)}
        where (${values}) in (select ${names} from _shared)
          and not exists (select from _reach where ${viaAny("_reach", link.causes)} and ${isAt("_parent", "_reach")}))
    select _root, _oid, _tid from _shared join _others using (${names})`;
}

/** The same, for every row of the policy's table that has a related row which the step is about to write for `rows`. */
export function sharersOfWritten(groupSet: GroupSet, related: RelatedWrite, rows: RowSet): SQL {
  const { own, alias, from, on } = related.join;
  return sql`select _due._root, ${column(own.name, "tableoid")}, ${column(own.name, "ctid")}
    from (select _batch._root, ${column(alias, "tableoid")} as _oid, ${column(alias, "ctid")} as _tid
      from ${rowsOf(own, rows)} join ${from} on ${on} where ${isToWrite(groupSet, related)}) as _due
    join ${from} on ${isAt(alias, "_due")} join ${aliased(own)} on ${on}
    where not exists (select from ${rows.relation} where ${isAt(own.name, "_batch")})`;
}

/** The joins to shared rows that a step deletes in a transaction which leaves the policy's own rows. */
export const sharedByStaying = (groupSet: GroupSet): Join[] =>
  groupSet.steps
    .filter(isDatabaseStep)
    .filter(({ commitsFirst }) => commitsFirst || !removesRows(groupSet))
    .flatMap(({ deletesRelated }) => (deletesRelated?.join.isShareable ? [deletesRelated.join] : []));

/**
 * An obstacle's query. Rows that stay never become a child's last parent, so all that share it must be in one batch.
 * Each waits for the first of them, and the first for each.
 */
export function waitsForSharers(groupSet: GroupSet, join: Join): SQL {
  const { own, alias } = join;
  const due = sql`select distinct ${column(alias, "tableoid")} as _oid, ${column(alias, "ctid")} as _tid
    from _reach join ${aliased(own)} on _reach._link = 0 and ${isAt(own.name, "_reach")} join ${join.from} on ${join.on}
    where ${isUnshared(groupSet, join)}`;
  const sharers = sql`select ${column(own.name, "tableoid")} as _oid, ${column(own.name, "ctid")} as _tid, (_due._oid, _due._tid)::text as _row
    from (${due}) as _due join ${join.from} on ${isAt(alias, "_due")} join ${aliased(own)} on ${join.on}`;
  return sql`with _sharers as materialized (
      select _by, min(_by) over (partition by _row) as _first
      from ${paired(sharers, GIVEN, "_oid, _tid")} as _each where _row is not null)
    select _first, _by from _sharers union all select _by, _first from _sharers where _by is not null`;
}
