import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import { bucketOf } from "../../actions/archive/index.ts";
import { RetentionError, refused } from "../../core/errors.ts";
import { archiveOf, resourceNamesOf, writesOf } from "../../policy/action.ts";
import type { Action, Orphans } from "../../policy/types.ts";
import { displayName } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { describeKey, keyOf } from "../../postgres/rows.ts";
import {
  aliased,
  all,
  any,
  integer,
  name,
  paired,
  qualified,
  text,
  texts,
  unionAll,
} from "../../postgres/sql.ts";
import { columnOf, oidNamed } from "../../rule/binder.ts";
import type { ResourceColumn } from "../../rule/resources/columns.ts";
import { declarationsIn } from "../../rule/resources/declared.ts";
import { holderOf, keysNamedBy, namedAmong } from "../../rule/resources/keys-named.ts";
import { namesOf, resourceId } from "../../rule/resources/references.ts";
import type { Clients, Inventory, Listed } from "../../rule/resources/service.ts";
import { bytesOf } from "../../rule/resources/urls.ts";
import type { MarkSet } from "../../rule/row-marks.ts";
import type { OutsideStep, Rule } from "../../rule/rule.ts";
import { stampsIn } from "../../rule/rule.ts";
import type { Copies } from "../../saved/copies.ts";
import { readCopies } from "../../saved/copies.ts";
import { findDeferred, keysSavedIn } from "../../saved/deferred.ts";
import { maySearchSaved } from "../../saved/search.ts";
import { thingsOf } from "../../state/marks.ts";
import { mayRead } from "../../state/migrate.ts";
import { archives } from "../../state/schema.ts";

/* Holds a stretch of a store's listing against all that the database names. It only reads, so `plan` uses it too. */

/** A rule for orphans, with what it is known to have. */
export interface Sweep {
  rule: Rule;
  orphans: Orphans;
  step: OutsideStep;
  inventory: Inventory;
  container: string;
  set: MarkSet;
}

export function sweepOf(rule: Rule): Sweep | undefined {
  const {
    orphans: step,
    policy: { orphans, name: policy },
  } = rule;
  const [named] = step ? resourceNamesOf(step.action) : [];
  if (!orphans || !step?.service.inventory || !named || !("name" in named.container)) return undefined;
  const set = { policy, kind: "orphan" as const, subject: JSON.stringify([step.store, orphans.prefix]) };
  return { rule, orphans, step, inventory: step.service.inventory, container: named.container.name, set };
}

/** The names beyond one, and up to another. Without `last`, to the end. */
export interface Stretch {
  after?: string;
  last?: string;
  listed: Listed[];
}

/** Each comparison reads the tables once, so a stretch is long. This many names take about 30 MB. */
const STRETCH = 100_000;

/** It is cut short when `isLate` says so. A listing that fails gives nothing at all. */
export async function readStretch(
  clients: Clients,
  { inventory, orphans }: Sweep,
  after: string | undefined,
  isLate = () => false,
): Promise<Stretch> {
  const listed: Listed[] = [];
  let previous = Buffer.from(after ?? "");
  for await (const page of inventory.list(clients, orphans.prefix, after)) {
    for (const each of page) {
      const bytes = Buffer.from(each.name);
      if (!each.name.startsWith(orphans.prefix) || Buffer.compare(previous, bytes) >= 0)
        throw new RetentionError(
          "permanent",
          "The store lists its names out of order, or outside the prefix, so its listing cannot be trusted.",
        );
      previous = bytes;
      listed.push(each);
    }
    if (listed.length >= STRETCH || (listed.length > 0 && isLate()))
      return { after, last: listed.at(-1)?.name, listed };
  }
  return { after, listed };
}

export const isInStretch = (key: SQL, { after, last }: Pick<Stretch, "after" | "last">): SQL =>
  all([
    after === undefined ? undefined : sql`${key} > ${bytesOf(text(after))}`,
    last === undefined ? undefined : sql`${key} <= ${bytesOf(text(last))}`,
  ]);

/** Queries for `(_container, _key)`: what a column names other than in its live rows. */
function keysBeside(source: ResourceColumn, copies: Copies[]): SQL[] {
  const noRow = sql`(select (null::${qualified(holderOf(source))}).*, null::oid as tableoid, null::tid as ctid)`;
  return [
    keysSavedIn(copies, source) ?? [],
    (source.constants ?? []).map((value) => keysNamedBy({ ...source, value }, noRow)),
  ].flat();
}

/** A row that a policy has stamped still names what that policy deleted, which is therefore not missing. */
function stampsOf({ rule: { file, catalog }, step }: Sweep, source: ResourceColumn): string[] {
  const holder = holderOf(source);
  const deletesHere = (action: Action): boolean => resourceNamesOf(action)[0]?.store === step.store;
  return file.policies
    .filter(({ table, actions }) => oidNamed(catalog, table) === holder.oid && actions.some(deletesHere))
    .flatMap(({ actions }) => actions.flatMap((action) => (action.related ? [] : stampsIn(writesOf(action)))))
    .flatMap((stamp) => columnOf(holder, stamp)?.name ?? []);
}

export interface Comparison {
  unnamed: Listed[];
  named: number;
  missing: number;
  missingExamples: string[];
}

export const EXAMPLES = 5;

export async function compare(tx: Transaction, sweep: Sweep, stretch: Stretch): Promise<Comparison> {
  const { rule, orphans, container } = sweep;
  const { listed } = stretch;
  const hasState = await mayRead(tx, "marks");
  const copies = (await maySearchSaved(tx)) ? await readCopies(tx, rule.catalog.within(tx)) : [];

  const tagged = (keys: SQL, isLive: boolean): SQL =>
    sql`select *, ${sql.raw(String(isLive))} as _is_live from (${keys}) as _keys`;
  const keyed = rule.resourceColumns
    .filter(({ folders }) => !folders)
    .flatMap((source) => {
      const stamps = stampsOf(sweep, source).map((stamp) => sql`${name(stamp)} is null`);
      const rows = (condition: SQL): SQL =>
        sql`(select tableoid, ctid, * from ${qualified(holderOf(source))} where ${condition})`;
      const others = [
        ...keysBeside(source, copies),
        ...(stamps.length > 0 ? [keysNamedBy(source, rows(sql`not (${all(stamps)})`))] : []),
      ];
      return [
        tagged(keysNamedBy(source, rows(all(stamps))), true),
        ...others.map((keys) => tagged(keys, false)),
      ];
    });
  const prefix = bytesOf(text(orphans.prefix));
  const named = sql`select _key, bool_or(_is_live) as _is_live
    from (${unionAll([...keyed, sql`select '', ''::bytea, false where false`])}) as _all (_container, _key, _is_live)
    where ${all([sql`coalesce(_container = ${text(container)}, true) and substr(_key, 1, length(${prefix})) = ${prefix}`, isInStretch(sql`_key`, stretch)])}
    group by _key`;
  const inStore = sql`select ${bytesOf(sql`_name`)} as _key, _place from unnest(${texts(listed.map((each) => each.name))}) with ordinality as _listed (_name, _place)`;

  const [found] = await tx.rows<{
    places: number[] | null;
    named: number;
    missing: number;
    examples: string[] | null;
  }>(sql`
    select json_agg(_place) filter (where _is_live is null) as places, count(*) filter (where _is_live) as named,
      count(*) filter (where _is_live and _place is null) as missing,
      to_json((array_agg(encode(_key, 'hex')) filter (where _is_live and _place is null))[1:${integer(EXAMPLES)}]) as examples
    from ${paired(inStore, named, "_key")} as _pairs`);

  const isOurs = await judgedBy(tx, sweep);
  const candidates = (found?.places ?? [])
    .sort((a, b) => a - b)
    .flatMap((place) => listed[place - 1] ?? [])
    .filter(isOurs);
  const others = await namedOtherwise(
    tx,
    sweep,
    candidates.map((each) => each.name),
    copies,
    hasState,
  );
  return {
    unnamed: candidates.filter((each) => !others.has(each.name)),
    named: found?.named ?? 0,
    missing: found?.missing ?? 0,
    missingExamples: (found?.examples ?? []).map((hex) => Buffer.from(hex, "hex").toString()),
  };
}

/** Not a folder's placeholder, an archive's file, a collection that the file names, or what `match` leaves out. */
async function judgedBy(
  tx: Transaction,
  { rule: { file }, orphans }: Sweep,
): Promise<(listed: Listed) => boolean> {
  const used = (await mayRead(tx, "archives")) ? await tx.select().from(archives) : [];
  const folders = [
    ...file.policies.flatMap((policy) =>
      policy.actions.flatMap((action) => archiveOf({ actions: [{ ...action, if: true }] })?.to ?? []),
    ),
    ...used.map(({ location }) => location.replace(/ \(.*\)$/, "")),
  ]
    .flatMap((to) => bucketOf(to) ?? [])
    .filter(({ bucket }) => bucket === orphans.bucket);
  const isArchived = (key: string): boolean =>
    /\/archived_on=[\d-]+\/[^/]+\.parquet$/.test(key) ||
    folders.some(({ prefix }) => prefix !== "" && key.startsWith(prefix));
  const constants = declarationsIn(file)
    .flatMap(({ actions }) => actions.flatMap(resourceNamesOf))
    .flatMap(({ container }) => ("name" in container && !orphans.bucket ? container.name : []));
  const match = new RegExp(orphans.match ?? "", "u");
  return ({ name: key }) =>
    !key.endsWith("/") && !isArchived(key) && !constants.includes(key) && match.test(key);
}

/** Those that lie in a folder which a row names, or that wait for an undo to end. */
async function namedOtherwise(
  tx: Transaction,
  { rule, step, container }: Sweep,
  names: string[],
  copies: Copies[],
  hasState: boolean,
): Promise<Set<string>> {
  if (names.length === 0) return new Set();
  const wanted = names.map((each) => ({ container, name: each }));
  const inFolders = rule.resourceColumns
    .filter(({ folders }) => folders)
    .map((source) =>
      tx.rows<{ _name: string }>(
        namedAmong(thingsOf(wanted), unionAll([keysNamedBy(source), ...keysBeside(source, copies)]), source),
      ),
    );
  const [deferred, ...found] = await Promise.all([
    hasState ? findDeferred(tx, step.store, wanted) : new Map(),
    ...inFolders,
  ]);
  return new Set([
    ...found.flat().map(({ _name }) => _name),
    ...wanted.filter((each) => deferred.has(resourceId(each))).map((each) => each.name),
  ]);
}

/** Throws where some row's value may name an object in a way that cannot be read. */
export async function requireUnderstood(tx: Transaction, { rule }: Sweep): Promise<void> {
  for (const source of rule.resourceColumns) {
    const { table, join, scheme, urls = [], written } = source;
    const isKnown = any(
      [...(scheme ? ["s3://"] : []), ...urls].map((start) => sql`starts_with(_names._name, ${text(start)})`),
    );
    const isForeign = scheme
      ? sql`(_names._name ~* '^([a-z][a-z0-9+.-]*://|/)' and not ${isKnown})`
      : sql`false`;
    const from = join
      ? sql`${aliased(join.table, join.alias)} left join ${aliased(table)} on ${join.on}`
      : aliased(table);
    const [row] = await tx.rows<{
      key: string;
    }>(sql`select ${keyOf(holderOf(source), join?.alias)} as key from ${from} ${namesOf(source)}
      where _names._name <> '' and (not _names._is_name or ${isForeign}) limit 1`);
    if (!row) continue;
    throw refused(
      `Nothing can be called an orphan, because ${written} of "${displayName(holderOf(source))}" has a value that is neither a key nor a known URL, ` +
        `in the row ${describeKey(holderOf(source), row.key)}. Say in url what such values begin with, or give the key by { sql }.`,
    );
  }
}
