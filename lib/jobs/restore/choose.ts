import { refused } from "../../core/errors.ts";
import { inWords, quote } from "../../core/words.ts";
import { readCatalog } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { keyAsTyped, parseKey } from "../../postgres/keys.ts";
import { countSaved, restorablePolicies, undoBatches } from "../../saved/records.ts";
import type { RunPolicy } from "../../state/runs.ts";
import { readRunPolicies } from "../../state/runs.ts";
import type { RestoreRequest } from "./restore.ts";
import { reversalOf } from "./reverse.ts";
/** The policies of a run that a restore is about, each with the keys asked for as its records spell them. */
export async function chooseParts(
  tx: Transaction,
  { runId, policies: names, keys: typed }: RestoreRequest,
): Promise<(RunPolicy & { keys?: string[] })[]> {
  const restorable = await restorablePolicies(tx, runId);
  const lacking = names ? names.find((name) => !restorable.includes(name)) : restorable.length === 0;
  if (lacking) {
    throw refused(
      `Run ${runId} has no undo records${names ? ` of policy "${lacking}"` : ""}: ` +
        'it changed nothing, "undo" was off, or they have expired.',
    );
  }
  const parts = (await readRunPolicies(tx, runId)).filter(({ policy }) =>
    (names ?? restorable).includes(policy),
  );
  if (!typed) return parts;

  const [part, ...others] = parts;
  if (!part || others.length > 0) {
    const choices = inWords(
      parts.map(({ policy }) => `"${policy}"`),
      "or",
    );
    throw refused(`A key names a row of one policy's table, so name the policy: ${choices}.`);
  }
  const id = { runId, policy: part.policy };
  const root = (await undoBatches(tx, id)).flat().find(({ change }) => change.root);
  const table = root && (await reversalOf(await readCatalog(tx), root.change)).table;
  const keys: string[] = [];
  for (const each of typed) {
    const key = table ? await parseKey(tx, table, each) : keyAsTyped(each);
    if ((await countSaved(tx, id, [key])) === 0)
      throw refused(
        `Run ${runId} has no undo record for the key ${quote(each)}: it did not take that row, it is back, or it went with a whole partition.`,
      );
    keys.push(key);
  }
  return [{ ...part, keys }];
}
