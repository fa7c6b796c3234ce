import { and, eq, type SQL, sql } from "drizzle-orm";
import type { Transaction } from "../postgres/client/database.ts";
import type { Candidate } from "../postgres/rows.ts";
import { integer, texts } from "../postgres/sql.ts";
import type { Resource } from "../rule/resources/service.ts";
import { type Rule, topOf } from "../rule/rule.ts";
import { partialResources, partialRows } from "./schema.ts";
import type { ResourceState } from "./types.ts";

/* Progress on rows that are too large for one transaction. It outlasts a deadline, a crash and the run. */

const ownerOf = (rule: Rule): { policy: string; subject: string } => {
  const { policy, table } = topOf(rule)?.groupSet.rule ?? rule;
  return { policy: policy.name, subject: JSON.stringify([table.schema, table.name, table.key]) };
};

function isOwnedBy(rule: Rule): SQL | undefined {
  const { policy, subject } = ownerOf(rule);
  return and(eq(partialRows.policy, policy), eq(partialRows.subject, subject));
}

/** Records the policy's row that `row` is, or is a part of. Returns the record's id. */
export async function notePartial(
  tx: Transaction,
  runId: string,
  rule: Rule,
  row: Candidate,
  begun: boolean,
): Promise<number> {
  const top = topOf(rule)?.row ?? row;
  // A row between the two can pass to another owner, and then nothing else would say that it had lost children.
  for (let { above } = rule; begun && above?.groupSet.rule.above; above = above.groupSet.rule.above) {
    const { schema, name, key } = above.groupSet.rule.table;
    const subject = JSON.stringify([schema, name, key, top.key]);
    tx.later(sql`insert into ${partialRows} (policy, subject, key, run_id, begun)
      values (${rule.policy.name}, ${subject}, ${above.row.key}, ${runId}, true) on conflict do nothing`);
  }
  const [noted] = await tx
    .insert(partialRows)
    .values({ ...ownerOf(rule), key: top.key, runId, begun })
    .onConflictDoUpdate({
      target: [partialRows.policy, partialRows.subject, partialRows.key],
      set: { runId, begun: sql`partial_rows.begun or excluded.begun` },
    })
    .returning({ id: partialRows.id });
  return noted?.id ?? 0;
}

/** All the policy's, or only those that one run has worked on. */
export function readPartial(
  tx: Transaction,
  rule: Rule,
  runId?: string,
): Promise<{ key: string; begun: boolean }[]> {
  return tx
    .select()
    .from(partialRows)
    .where(and(isOwnedBy(rule), runId ? eq(partialRows.runId, runId) : undefined));
}

/** A row within a large family that has lost some of its own children. `top` is the key of the policy's row. */
export interface PartialMember {
  id: number;
  schema: string;
  name: string;
  key: string;
  top: string;
}

export const readPartialMembers = (tx: Transaction, { policy }: Rule): Promise<PartialMember[]> =>
  tx.rows(sql`select id, subject::json ->> 0 as schema, subject::json ->> 1 as name, key, subject::json ->> 3 as top
    from ${partialRows} where policy = ${policy.name} and subject::json ->> 3 is not null`);

export const forgetPartialMembers = (tx: Transaction, ids: number[]): Promise<number> =>
  tx.affect(sql`delete from ${partialRows} where id = any(${texts(ids.map(String))}::bigint[])`);

export async function forgetPartial(tx: Transaction, rule: Rule, keys: string[]): Promise<void> {
  if (keys.length === 0) return;
  await tx.affect(sql`with forgotten as (delete from ${partialRows} where ${isOwnedBy(rule)} and key = any(${texts(keys)}) returning id)
    delete from ${partialResources} where row_id in (table forgotten)`);
}

const digestOf = (step: string): SQL =>
  sql`md5(json_build_array(${step}::text, _references.container, _references.name, _references.holder)::text)::uuid`;

/** Of a row of `_references`: it is neither deleted nor spared. As a join, a list with no statistics would be read for each. */
export const isStillDue = (rowId: number, step: string): SQL =>
  sql`(select state in ('done', 'spared') from ${partialResources} where row_id = ${rowId} and digest = ${digestOf(step)}) is not true`;

/** Adds those of `_references` that are new, or are named again. */
export async function addDue(tx: Transaction, rowId: number, step: string, references: SQL): Promise<void> {
  await tx.affect(sql`insert into ${partialResources} (row_id, digest, step, container, name, state)
    select distinct on (2) ${rowId}::bigint, ${digestOf(step)}, ${step}::text, container, name, 'due' from ${references} where "isName" order by 2
    on conflict (row_id, digest) do update set state = 'due' where partial_resources.state = 'unnamed'`);
}

export interface Due extends Resource {
  digest: string;
  state: ResourceState;
}

/** Some that one step has still to delete, all from one container. */
export function readDue(tx: Transaction, rowId: number, step: string, most: number): Promise<Due[]> {
  const due = sql`from ${partialResources} where row_id = ${rowId} and step = ${step} and state in ('due', 'again')`;
  return tx.rows(
    sql`select digest, container, name, state ${due} and container = (select min(container) ${due}) limit ${integer(most)}`,
  );
}

/** Some that one step has spared, in order, from beyond the digest `after`. */
export function readSpared(
  tx: Transaction,
  rowId: number,
  step: string,
  most: number,
  after?: string,
): Promise<Due[]> {
  return tx.rows(sql`select digest, container, name, state from ${partialResources}
    where row_id = ${rowId} and step = ${step} and state = 'spared' ${after ? sql`and digest > ${after}::uuid` : sql``}
    order by digest limit ${integer(most)}`);
}

/** Each passes to its `state`. */
export async function markDue(tx: Transaction, rowId: number, settled: Due[]): Promise<void> {
  // Each is looked up by itself, since a planner with no statistics would join them to the whole list.
  await tx.affect(sql`with _settled as materialized (
      select _state, (select ctid from ${partialResources} where row_id = ${rowId} and digest = _digest) as _tid
      from unnest(${texts(settled.map(({ digest }) => digest))}::uuid[], ${texts(settled.map(({ state }) => state))}) as _each (_digest, _state))
    update ${partialResources} set state = _state from _settled where ctid = _tid`);
}
