import { refused } from "../../core/errors.ts";
import { inWords, quote } from "../../core/words.ts";
import { findByName, readCatalog } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { keyAsTyped, parseKey } from "../../postgres/keys.ts";
import { tableNamed } from "../../rule/binder.ts";
import { countUpTo } from "../../rule/count.ts";
import { isAsked } from "../../rule/erasure/person.ts";
import { readAside } from "../../saved/aside.ts";
import { moveKeys } from "../../saved/empty-aside.ts";
import { countSaved, restorablePolicies } from "../../saved/restorable.ts";
import { readRunPolicies } from "../../state/runs.ts";
import type { Wanted } from "./needs.ts";

export interface RestoreRequest {
  runId: string;
  policies?: string[];
  /** Only these of the policy's rows, each with its family. */
  keys?: string[];
}

/** The policies of a run that a restore is about, in the run's order, with the keys asked for as its records spell them. */
export async function chooseWanted(
  tx: Transaction,
  { runId, policies: names, keys }: RestoreRequest,
): Promise<Wanted[]> {
  const restorable = await restorablePolicies(tx, runId);
  const isRestorable = (name: string): boolean => restorable.some(({ policy }) => policy === name);
  const lacking = names ? names.find((name) => !isRestorable(name)) : restorable.length === 0;
  if (lacking) {
    throw refused(
      `Run ${runId} has no undo records${names ? ` of policy "${lacking}"` : ""}: ` +
        'it changed nothing, "undo" was off, or they have expired.',
    );
  }
  const parts = (await readRunPolicies(tx, runId)).filter(
    ({ policy }) => names?.includes(policy) ?? isRestorable(policy),
  );
  if (!keys) return parts.map(({ policy }) => ({ runId, policy }));

  const [part, ...others] = parts;
  if (!part || others.length > 0) {
    const choices = inWords(
      parts.map(({ policy }) => `"${policy}"`),
      "or",
    );
    throw refused(`A key names a row of one policy's table, so name the policy: ${choices}.`);
  }
  const id = { runId, policy: part.policy };
  const catalog = await readCatalog(tx);
  const { schema, name } = restorable.find(({ policy }) => policy === id.policy)?.table ?? {};
  const recorded = findByName(catalog, schema, name);
  const table = recorded
    ? await catalog.table(recorded.oid)
    : await tableNamed(catalog, part.details.table ?? "");

  const roots: string[] = [];
  for (const typed of keys) roots.push(table ? await parseKey(tx, table, typed) : keyAsTyped(typed));
  for (const record of await readAside(tx, id)) await moveKeys(tx, record, roots);
  for (const [index, root] of roots.entries()) {
    const isBack = table && (await countUpTo(tx, table, isAsked(table, [root]), 1)) > 0;
    if (!isBack && (await countSaved(tx, id, [root])).rows === 0)
      throw refused(
        `Run ${runId} has no undo record for the key ${quote(keys[index] ?? "")}, and no row has that key.`,
      );
  }
  return [{ ...id, roots }];
}
