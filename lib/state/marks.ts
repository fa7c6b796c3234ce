/* A mark says that something was seen or done, and when to look at it again. It never decides: the second look does. */

import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import type { Transaction } from "../postgres/client/database.ts";
import { atMost, integer, texts } from "../postgres/sql.ts";
import type { Resource } from "../rule/resources/service.ts";
import type { MarkSet } from "../rule/row-marks.ts";
import { markDigest } from "../rule/row-marks.ts";
import { marks } from "./schema.ts";

export interface Marked extends Resource {
  digest: string;
  state: string | null;
}

/** Its columns are qualified, so that it fits beside a user's table. */
export const inSet = ({ policy, kind, subject }: MarkSet): SQL =>
  sql`${marks.policy} = ${policy} and ${marks.kind} = ${kind} and ${marks.subject} = ${subject}`;

export const hasDigestIn = (some: Pick<Marked, "digest">[]): SQL =>
  sql`${marks.digest} = any(${texts(some.map(({ digest }) => digest))}::uuid[])`;

/** `_things (_container, _name, _state)`. */
export const thingsOf = (things: (Resource & { state?: string | null })[]): SQL =>
  sql`unnest(${texts(things.map(({ container }) => container))}, ${texts(things.map(({ name }) => name))},
    ${texts(things.map(({ state = null }) => state))}) as _things (_container, _name, _state)`;

/** Marks each of `things`, a from list like that of `thingsOf`. `renewal` is the `set` list for one that has a mark already. */
export const marking = (set: MarkSet, runId: string, things: SQL, dueAt: SQL, renewal: SQL): SQL => sql`
  insert into ${marks} (policy, kind, subject, digest, container, name, state, run_id, marked_at, due_at)
  select distinct on (4) ${set.policy}::text, ${set.kind}::text, ${set.subject}::text,
    ${markDigest(sql`_container`, sql`_name`)}, _container, _name, _state, ${runId}::uuid, clock_timestamp(), ${dueAt}
  from ${things} order by 4
  on conflict (policy, kind, subject, digest) do update set run_id = excluded.run_id, ${renewal}`;

export const forgetMarks = (tx: Transaction, set: MarkSet, which: SQL): Promise<number> =>
  tx.affect(sql`delete from ${marks} where ${inSet(set)} and ${which}`);

/** Digests from one up to another, both included. */
export interface DigestRange {
  from: string;
  to: string;
}

/** Cuts the marks that meet a condition into ranges of `size`, one for each job. */
export const rangesOf = (
  tx: Transaction,
  set: MarkSet,
  which: SQL,
  size: number,
  most?: number,
): Promise<(DigestRange & { marks: number })[]> =>
  tx.rows(sql`select min(digest::text collate "C") as from, max(digest::text collate "C") as to, count(*) as marks from (
      select digest, row_number() over (order by digest) - 1 as place from ${marks} where ${inSet(set)} and ${which} order by digest ${atMost(most)}) as numbered
    group by place / ${integer(size)} order by 1`);

/** The first few of a range, or those beyond the digest `after`. */
export const readMarks = (
  tx: Transaction,
  set: MarkSet,
  which: SQL,
  { from, to }: DigestRange,
  most: number,
  after?: string,
): Promise<Marked[]> =>
  tx.rows(sql`select digest, container, name, state from ${marks}
    where ${inSet(set)} and digest ${after ? sql`> ${after}` : sql`>= ${from}`}::uuid and digest <= ${to}::uuid and ${which}
    order by digest limit ${integer(most)}`);
