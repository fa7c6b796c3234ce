import { sql } from "drizzle-orm";
import * as z from "zod";
import { refused } from "../core/errors.ts";
import { indexable } from "../core/indexable.ts";
import type { EraseReport, Receipt, ReceiptsReport } from "../core/receipts.ts";
import { isOpenStatus } from "../core/receipts.ts";
import { inWords, quote } from "../core/words.ts";
import type { Engine } from "../engine/engine.ts";
import { andOthers } from "../engine/sources/source.ts";
import { conclude } from "../jobs/erasure/conclude.ts";
import { groupSetOf, inSnapshot, look } from "../jobs/erasure/look.ts";
import { marksOf, vacant } from "../jobs/erasure/marks.ts";
import { type ReceiptFilter, readReceipts } from "../jobs/erasure/receipts.ts";
import { addRun, giveEarlier, openRequest, typedKey, writeFindings } from "../jobs/erasure/requests.ts";
import { elsewhere, tracingOf } from "../jobs/erasure/rules.ts";
import { markIfVacant } from "../jobs/erasure/vacancy.ts";
import type { Policy, PolicyFile } from "../policy/types.ts";
import { displayName } from "../postgres/catalog/catalog.ts";
import type { Database, Transaction } from "../postgres/client/database.ts";
import { parseKey } from "../postgres/keys.ts";
import { countRows } from "../postgres/rows.ts";
import { aliased } from "../postgres/sql.ts";
import { isAsked } from "../rule/erasure/person.ts";
import { isPending } from "../rule/predicate.ts";
import type { Rule } from "../rule/rule.ts";
import type { Runner } from "../run/message.ts";
import { readRule } from "../run/rules.ts";
import { selectPolicies } from "../run/select.ts";
import { takeTurns } from "../run/turns.ts";
import { acceptIfFirst } from "../state/databases.ts";
import { applyMigrations } from "../state/migrate.ts";
import { openRun } from "../state/runs.ts";

export interface EraseRequest {
  keys: string[];
  /** Needed where the file has several with `onRequest`. */
  policy?: string;
}

/** Records a request for each key, and opens a run for just those. One key that is refused refuses them all. */
export async function erase(runner: Runner, request: EraseRequest): Promise<EraseReport> {
  const { engine } = runner;
  const { database, file } = engine;
  const policy = choosePolicy(file, request.policy);
  if (request.keys.length === 0) throw refused("Name the key of at least one row to erase.");
  const rule = await readRule(engine, policy, {});
  const keys = await database.transaction((tx) => parseKeys(tx, rule, request.keys));

  await database.transaction((tx) => applyMigrations(tx, "additive"));
  const ids: string[] = [];
  for (const key of keys) ids.push(await inSnapshot(database, (tx) => ask(tx, file, rule, key)));

  const read = (): Promise<Receipt[]> =>
    database.transaction((tx) => readReceipts(tx, { ids }), { readOnly: true });
  const answered = await read();
  const open = answered.filter(({ status }) => isOpenStatus(status));
  if (open.length === 0) return { runId: null, receipts: answered };

  const run = await database.transaction(async (tx) => {
    // With a group it is a scoped run: no window binds it, and it never passes for the last full one.
    const opened = await openRun(tx, { trigger: "erase", group: andOthers(open[0]?.key, open.length) }, [
      policy.name,
    ]);
    await acceptIfFirst(tx);
    await addRun(
      tx,
      open.map(({ id }) => id),
      opened.id,
    );
    return opened;
  });
  await takeTurns(runner, run, [{ policy, mode: "enforced" }], {});
  return { runId: run.id, receipts: await read() };
}

function choosePolicy(file: PolicyFile, name: string | undefined): Policy {
  const named = selectPolicies(file, { policies: name === undefined ? undefined : [name] });
  const [policy, ...others] = named.filter(({ onRequest }) => onRequest);
  if (!policy) {
    const subject = name === undefined ? "No policy has" : `Policy "${name}" lacks`;
    throw refused(
      `${subject} onRequest: true. "pg-retention init --erasure TABLE" prints one to start from.`,
    );
  }
  if (others.length > 0) {
    const names = [policy, ...others].map((each) => `"${each.name}"`);
    throw refused(`Name the policy to erase by: ${inWords(names, "or")}.`);
  }
  if (policy.enabled === false) throw refused(`Policy "${policy.name}" is disabled, so it takes no request.`);
  return policy;
}

async function parseKeys(tx: Transaction, { table }: Rule, typed: string[]): Promise<string[]> {
  const keys = new Set<string>();
  for (const each of typed) {
    const key = await parseKey(tx, table, each);
    if (indexable(key) !== key) throw refused(`${quote(typedKey(key))} is too long to be a key.`);
    if ((await countRows(tx, sql`${aliased(table)} where ${isAsked(table, [key])}`)) > 1) {
      throw refused(
        `The key ${quote(typedKey(key))} names several rows, in "${displayName(table)}" and the tables that inherit from it. ` +
          "Give each a key of its own, or write the policy for the child table.",
      );
    }
    keys.add(key);
  }
  return [...keys];
}

/**
 * Returns the id of the key's receipt. Where there is nothing to erase, the request ends in the transaction that makes
 * it, so that it can never meet a later row with that key.
 */
async function ask(tx: Transaction, file: PolicyFile, rule: Rule, key: string): Promise<string> {
  const { policy, table } = rule;
  const request = await openRequest(tx, policy.name, table, key);
  const isDue = sql`select from ${aliased(table)} where ${isAsked(table, [key])} and ${isPending(groupSetOf(rule))}`;
  // Asked again, it is about whoever has the key now.
  if (!request.isNew) await tx.affect(marksOf(request.id, rule).clear(vacant(table)));
  if ((await tx.rows(isDue)).length > 0) return request.id;

  const tracing = await tracingOf(tx, file, rule, request);
  const seen = request.isNew && (await look(tx, tracing));
  if (!seen || seen.left.length > 0) {
    await markIfVacant(tx, tracing);
    return request.id;
  }
  const earlier = await giveEarlier(
    tx,
    policy.name,
    table,
    request,
    seen.isKnown ? ["complete"] : ["complete", "not-found"],
  );
  if (earlier) return earlier;
  if (seen.isKnown) await conclude(tx, file, request, tracing, seen);
  else
    await writeFindings(tx, request.id, "not-found", {
      causes: [],
      staying: [],
      ...(await elsewhere(tx, file, tracing)),
    });
  return request.id;
}

export const RECEIPT_FILTER = {
  open: z.boolean("a boolean").optional(),
  ids: z.array(z.guid("a list of ids"), "a list of ids").optional(),
  offset: z.int("a whole number").min(0, "at least 0").optional(),
  limit: z.int("a whole number").min(1, "at least 1").optional(),
};

/** Receipts outlast their policy, so the file is read only to refuse a name that has none. */
export async function receipts(
  database: Database,
  engine: () => Engine,
  filter: ReceiptFilter,
): Promise<ReceiptsReport> {
  if (filter.key?.trim() === "") throw refused("A key cannot be empty.");
  const read = (wanted: ReceiptFilter): Promise<Receipt[]> =>
    database.transaction((tx) => readReceipts(tx, wanted), { readOnly: true });
  for (const name of filter.policies ?? []) {
    if ((await read({ policies: [name], limit: 1 })).length === 0)
      selectPolicies(engine().file, { policies: [name] });
  }
  return { receipts: await read(filter) };
}
