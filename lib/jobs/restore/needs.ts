/* A restore brings what its rows need: from the same run where it was asked for keys, and from any other. */

import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import { groupBy } from "../../core/lists.ts";
import { columnsNamed } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { aliased, all, any, cast, column, name } from "../../postgres/sql.ts";
import { isAnyOf } from "../../saved/records.ts";
import { hasRoot, savedIn, savedWhere } from "../../saved/restorable.ts";
import type { RunPolicyId } from "../../state/types.ts";
import { layoutsAmong, unlessFaulty } from "./conflicts.ts";
import type { Entry, Saved } from "./reversal.ts";
import { linkColumns, linksBetween, referring } from "./reversal.ts";

/** Some of what one policy saved in one run. */
export interface Wanted extends RunPolicyId {
  /** Keys of the policy's rows. Default: all. */
  roots?: string[];
}

export const isOfWanted =
  (a: RunPolicyId) =>
  (b: RunPolicyId): boolean =>
    a.runId === b.runId && a.policy === b.policy;

/** A family, by one of its records. */
interface Family {
  record: number;
  root: string;
}

type Finder = (entries: Entry[], wanted: Wanted[]) => SQL[];

export async function withNeeds(tx: Transaction, entries: Entry[], asked: Wanted[]): Promise<Wanted[]> {
  async function grow(wanted: Wanted[], finders: Finder[]): Promise<Wanted[]> {
    const found = await unlessFaulty<Family>(
      tx,
      finders.flatMap((find) => find(entries, wanted)),
    );
    let grown = wanted;
    for (const [id, families] of groupBy(found, ({ record }) => String(record))) {
      const { runId = "", policy = "" } = entries.find((entry) => entry.id === Number(id)) ?? {};
      const known = grown.find(isOfWanted({ runId, policy }));
      const roots = [...new Set([...(known?.roots ?? []), ...families.map(({ root }) => root)])];
      if (known && roots.length <= (known.roots?.length ?? Infinity)) continue;
      grown = [...grown.filter((each) => each !== known), { runId, policy, roots }];
    }
    return grown === wanted ? wanted : grow(grown, finders);
  }
  // Downwards first, so that a row which comes only as a parent does not bring its other descendants.
  return grow(await grow(asked, [descendants]), [parents, earlierParts]);
}

const idsOf = (records: Entry[]): SQL => isAnyOf(records.map(({ id }) => id));

/** The wanted rows of these records. Undefined where there are none. */
function wantedRows(records: Entry[], wanted: Wanted[]): Saved | undefined {
  const conditions = wanted.flatMap((each) => {
    const own = records.filter(isOfWanted(each));
    return own.length > 0 ? sql`(${all([idsOf(own), hasRoot(each.roots)])})` : [];
  });
  return conditions.length > 0 ? savedWhere(sql`${idsOf(records)} and ${any(conditions)}`) : undefined;
}

const deletions = (entries: Entry[]): Entry[] => entries.filter(({ change }) => change.kind === "delete");

/** The policy's rows that hang on the wanted ones, and went in their own right only because they had expired too. */
const descendants: Finder = (entries, wanted) =>
  wanted.flatMap((each) => {
    const own = layoutsAmong(deletions(entries).filter((entry) => each.roots && isOfWanted(each)(entry)));
    return own
      .filter(({ reversal }) => reversal.change.root)
      .flatMap((child) =>
        own.flatMap((parent) => {
          const rows = wantedRows(parent.records, [each]);
          const links = linksBetween(child.reversal, parent.reversal).filter(
            ({ key }) => key?.onDelete === "cascade",
          );
          return links.flatMap((link) => {
            const pairs =
              rows && referring([child.reversal, savedIn(child.records)], [parent.reversal, rows], link);
            return pairs
              ? sql`select distinct _record as record, _root as root from (${pairs}) as _pairs`
              : [];
          });
        }),
      );
  });

/** A row's parent is the first with that key to be deleted after it. One that went before counts only if no row has the key now. */
const parents: Finder = (entries, wanted) => {
  const isAllWanted = (entry: Entry): boolean =>
    wanted.some((each) => !each.roots && isOfWanted(each)(entry));
  const batchOf = (record: SQL): SQL =>
    sql`(${JSON.stringify(Object.fromEntries(entries.map(({ id, batch }) => [id, batch])))}::jsonb -> ${record}::text)::bigint`;
  const candidates = layoutsAmong(deletions(entries)).filter(({ records }) => !records.every(isAllWanted));

  return layoutsAmong(entries).flatMap((child) => {
    const rows = wantedRows(child.records, wanted);
    return candidates.flatMap((parent) =>
      linksBetween(child.reversal, parent.reversal).flatMap((link) => {
        if (!rows) return [];
        const values = columnsNamed(link.parent, link.parentColumns).map(
          (each, index) => sql`${column("_live", each.name)} = ${cast(name(`_link_${index}`), each.type)}`,
        );
        const key = sql.raw(linkColumns(link));
        return sql`select distinct _to_record as record, _to_root as root from (
          select distinct on (${key}, _record) _to_record, _to_root
          from (${referring([child.reversal, rows], [parent.reversal, savedIn(parent.records)], link)}) as _pairs,
            lateral (select ${batchOf(sql`_to_record`)} - ${batchOf(sql`_record`)}) as _apart (_later)
          where _later >= 0 or not exists (select from ${aliased(link.parent, "_live")} where ${all(values)})
          order by ${key}, _record, _later < 0, abs(_later)) as _nearest`;
      }),
    );
  });
};

/** Under `gradually`, earlier runs may have taken parts of a family whose row went only in this one. */
const earlierParts: Finder = (entries, wanted) => {
  const owners = entries.filter(({ change }) => change.root);
  const whole = new Set(owners.map(({ batch }) => batch));
  return wanted.flatMap((each) => {
    const own = owners.filter(isOfWanted(each));
    const rows = wantedRows(own, [each]);
    const parts = deletions(entries).filter(
      ({ runId, policy, batch }) =>
        policy === each.policy &&
        runId !== each.runId &&
        !whole.has(batch) &&
        own.some((entry) => entry.batch > batch),
    );
    if (!rows || parts.length === 0) return [];
    const finished = savedIn(owners.filter((entry) => parts.some(isOfWanted(entry))));
    return sql`select distinct _record as record, _root as root from ${savedIn(parts)} as _parts
      where (_root in (select _root from ${rows} as _wanted except select _root from ${finished} as _finished)) is true`;
  });
};
