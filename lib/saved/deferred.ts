/*
 * With undo, what a saved row names must stay until the row can no longer come back. So a batch marks those resources
 * in place of deleting them, and a later run looks at each mark again.
 */

import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import { fullName, overlaps } from "../postgres/catalog/catalog.ts";
import type { Transaction } from "../postgres/client/database.ts";
import { RowFault } from "../postgres/client/errors.ts";
import { ALWAYS, integer, unionAll } from "../postgres/sql.ts";
import type { ResourceColumn } from "../rule/resources/columns.ts";
import { holderOf, keysNamedBy, namedAmong } from "../rule/resources/keys-named.ts";
import type { Named } from "../rule/resources/references.ts";
import { foldersAround, objectionTo, referencesQuery, resourceId } from "../rule/resources/references.ts";
import type { Resource } from "../rule/resources/service.ts";
import type { Sharing } from "../rule/resources/survivors.ts";
import type { MarkSet } from "../rule/row-marks.ts";
import { markDigest } from "../rule/row-marks.ts";
import type { Defer, OutsideStep, Rule } from "../rule/rule.ts";

import { marking, thingsOf } from "../state/marks.ts";
import { iso } from "../state/past-runs.ts";
import { marks } from "../state/schema.ts";
import type { RunPolicyId } from "../state/types.ts";
import { type Copies, readCopies } from "./copies.ts";
import { isRestorable } from "./expire.ts";

/** What is stored of the step that made a mark. `terms` tell apart the steps of one table and store. */
export type Deferring = [store: string, table: string, isFolder: boolean, oid: string, terms: string];

export function deferringOf({ store, columns, below, join, action }: OutsideStep): Deferring {
  const [first] = columns;
  const holder = below?.table ?? join?.table ?? first?.table;
  const terms = JSON.stringify(action, ["prefix", "allVersions", "onlyCurrent"]);
  return [store, holder ? fullName(holder) : "", first?.folders === true, holder?.oid ?? "", terms];
}

/** The marks that a step makes. */
export const deferredBy = (step: OutsideStep, policy: string): MarkSet => ({
  policy,
  kind: "resource",
  subject: JSON.stringify(deferringOf(step)),
});

/** Of a mark: the rows that named the resource can no longer be restored. */
export const isDueBy = (moment: SQL): SQL =>
  sql`(due_at <= ${moment} and not ${isRestorable(sql`run_id`, sql`policy`)})`;

const PAGE = 5_000;

/** A name to which the store objects fails its row now, while the row is still there to be mended. */
export function deferFor({ runId, policy }: RunPolicyId, interval: string): Defer {
  return async ({ tx, rows }, step) => {
    const { keyOf: keyIn = (name) => name } = step.service;
    let marked = 0;
    tx.later(
      sql`declare _named no scroll cursor for select distinct container, name, "isName" from ${referencesQuery(step, rows)}`,
    );
    for (let hasMore = true; hasMore; ) {
      const named = await tx.rows<Omit<Named, "step">>(sql`fetch ${integer(PAGE)} from _named`);
      const objection = named.map((each) => objectionTo({ ...each, step })).find(Boolean);
      if (objection) throw new RowFault(objection);

      const things = thingsOf(named.map(({ container, name }) => ({ container, name: keyIn(name) })));
      const dueAt = sql`now() + ${interval}::text::interval`;
      tx.later(
        marking(
          deferredBy(step, policy),
          runId,
          things,
          dueAt,
          sql`due_at = greatest(marks.due_at, excluded.due_at)`,
        ),
      );
      [marked, hasMore] = [marked + named.length, named.length === PAGE];
    }
    tx.later(sql`close _named`);
    return marked;
  };
}

/** Those of `wanted` that a row which can still be restored names, by `resourceId`. */
export async function findDeferred(
  tx: Transaction,
  store: string,
  wanted: Resource[],
): Promise<Map<string, Sharing>> {
  const withFolders = ({ container, name }: Resource): Resource[] =>
    [name, ...foldersAround(name)].map((each) => ({ container, name: each }));
  const found = await tx.rows<Resource & { isFolder: boolean }>(sql`
    select container, name, (subject::json ->> 2)::boolean as "isFolder" from ${marks}
    where kind = 'resource' and subject::json ->> 0 = ${store} and not ${isDueBy(sql`now()`)} and digest = any(array(
      select distinct ${markDigest(sql`_container`, sql`_name`)} from ${thingsOf(wanted.flatMap(withFolders))}))`);
  const [names, folders] = [found, found.filter(({ isFolder }) => isFolder)].map(
    (some) => new Set(some.map(resourceId)),
  );
  return new Map(
    wanted.flatMap((each): [string, Sharing][] => {
      if (withFolders(each).some((around) => folders?.has(resourceId(around))))
        return [[resourceId(each), "inside"]];
      return names?.has(resourceId(each)) ? [[resourceId(each), "named"]] : [];
    }),
  );
}

/** The same for the rows of a policy that `overrides` the one with the outside action, and so saves them without a mark. */
export async function findUnmarked(
  tx: Transaction,
  { file, policy, catalog, resourceColumns }: Rule,
  store: string,
  wanted: Resource[],
): Promise<Map<string, Sharing>> {
  const policies = file.policies
    .filter(({ name, undo, overrides }) => name !== policy.name && undo && overrides?.length)
    .map(({ name }) => name);
  // An erasure takes the saved rows too.
  if (policies.length === 0 || policy.onRequest || policy.servesErasure) return new Map();
  const copies = await readCopies(tx, catalog.within(tx), { onlyRestorable: true, policies });
  const queries = resourceColumns
    .filter((source) => source.store === store)
    .flatMap((source) => {
      const keys = keysSavedIn(copies, source);
      return keys ? namedAmong(thingsOf(wanted), keys, source) : [];
    });
  if (queries.length === 0) return new Map();
  const found = await tx.rows<Resource>(
    sql`select _container as container, _name as name from (${unionAll(queries)}) as _named`,
  );
  return new Map(found.map((each) => [resourceId(each), "named"]));
}

/** What waits for one policy's undo to end, in one table's name. */
export interface DeferredSet extends MarkSet {
  count: number;
  /** When the first is due, in ISO 8601. */
  dueAt: string;
}

export const readDeferred = (tx: Transaction, which: SQL = ALWAYS): Promise<DeferredSet[]> =>
  tx.rows(sql`select policy, kind, subject, count(*), ${iso(sql`min(due_at)`)} as "dueAt"
    from ${marks} where kind = 'resource' and ${which} group by 1, 2, 3 order by 1, 3`);

/** A query for `(_container, _key)`: what saved rows name by this column. Undefined where none of its table's rows is saved. */
export function keysSavedIn(copies: Copies[], source: ResourceColumn): SQL | undefined {
  const holder = holderOf(source);
  const saved = copies
    .filter(({ table }) => table && overlaps(table, holder))
    .map((each) => keysNamedBy(source, sql`(select * from ${each.matching(holder, ALWAYS)})`));
  return saved.length > 0 ? unionAll(saved) : undefined;
}
