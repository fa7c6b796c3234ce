import { sql } from "drizzle-orm";
import * as z from "zod";
import { refused } from "../core/errors.ts";
import { quote } from "../core/words.ts";
import type { Table } from "./catalog/catalog.ts";
import { columnsNamed, displayName } from "./catalog/catalog.ts";
import type { Transaction } from "./client/database.ts";
import { DatabaseError } from "./client/errors.ts";
import { asTexts, termAsText } from "./rows.ts";
import { cast, text } from "./sql.ts";

const typedKey = z.array(z.union([z.string(), z.int(), z.boolean()]).transform(String));

/** A key as a user types it: the value, or for several columns a JSON array. Returns it as the engine writes it. */
export async function parseKey(tx: Transaction, table: Table, typed: string): Promise<string> {
  const columns = columnsNamed(table, table.key);
  if (columns.length === 0)
    throw refused(`"${displayName(table)}" has no primary key, so no key names a row of it.`);
  if (typed.trim() === "") throw refused("A key cannot be empty.");
  const values = columns.length === 1 ? [typed] : valuesIn(typed);
  if (values?.length !== columns.length) {
    throw refused(
      `The key of "${displayName(table)}" is (${table.key.join(", ")}). Give it as a JSON array of strings, such as '["7", "a"]', not as ${quote(typed)}.`,
    );
  }
  const parts = columns.map(({ type }, index) =>
    termAsText({ value: cast(text(values[index] ?? null), type), type }),
  );
  try {
    const [found] = await tx.savepoint((trial) =>
      trial.rows<{ key: string }>(sql`select ${asTexts(parts)}::text as key`),
    );
    return found?.key ?? "";
  } catch (error) {
    if (!(error instanceof DatabaseError) || error.trouble !== "faulty") throw error;
    throw refused(
      `${quote(typed)} cannot be a key of "${displayName(table)}": ${error.verbatim()}`,
      error.code,
    );
  }
}

/** The same where the table is not known, so that it must be spelt as PostgreSQL would. */
export const keyAsTyped = (typed: string): string => JSON.stringify(valuesIn(typed) ?? [typed]);

function valuesIn(typed: string): string[] | undefined {
  try {
    return typedKey.parse(JSON.parse(typed));
  } catch {
    return undefined;
  }
}
