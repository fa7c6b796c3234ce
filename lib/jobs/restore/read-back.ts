/* A trigger can rewrite a row on its way in, or afterwards. So what was written is compared with the record, and written again where it differs. */

import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import { asFailure } from "../../core/errors.ts";
import type { Column } from "../../postgres/catalog/catalog.ts";
import { displayName } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { checkConstraints } from "../../postgres/client/database.ts";
import { RowFault } from "../../postgres/client/errors.ts";
import type { RowSet } from "../../postgres/rows.ts";
import { isAt, rowSetFrom } from "../../postgres/rows.ts";
import { all, any, asText, cast, column, list, name, only, paired } from "../../postgres/sql.ts";
import type { Reversal, Saved } from "./reversal.ts";
import { keyColumns, savedText, savedValue } from "./reversal.ts";

/** Rows that have been written, and what they should hold. */
export interface Placed {
  reversal: Reversal;
  /** Its `_before` is what is expected. */
  expected: Saved;
  /** Without a key: where each lies, in the order of `_position`. */
  addresses?: RowSet;
  /** The columns to compare. */
  columns: Column[];
  /** Those of them that must agree. The others are only put right where that is possible. */
  required: Column[];
}

/** These are compared by value, because a column's precision would round both sides alike. */
const ROUNDED = /^(numeric|timestamp(tz)?|time(tz)?|interval)$/;

/** `row` is a record's array. Both sides become text in this transaction, so that its settings do not matter. */
export function agrees(reversal: Reversal, row: SQL, each: Column): SQL {
  const [saved, now] = [savedText(row, reversal, each), column("_row", each.name)];
  if (ROUNDED.test(each.baseType)) return sql`${now} is not distinct from ${cast(saved, each.type)}`;
  const wanted = each.asOutput ? saved : sql`${cast(saved, each.fullType)}::text`;
  return sql`${asText("_row", each)} collate "C" is not distinct from ${wanted} collate "C"`;
}

export const hasKeyOf = (reversal: Reversal, row: SQL): SQL =>
  all(
    keyColumns(reversal).map(
      (each) => sql`${column("_row", each.name)} = ${savedValue(row, reversal, each)}`,
    ),
  );

/** `_saved`, and the condition by which `_row` is its row. */
function pairing({ reversal, expected, addresses }: Placed): { saved: SQL; on: SQL } {
  if (!addresses) return { saved: sql`${expected} as _saved`, on: hasKeyOf(reversal, sql`_saved._before`) };
  const numbered = sql`select row_number() over (order by _position) as _root, _before from ${expected} as _saved`;
  return {
    saved: sql`${paired(numbered, sql`select * from ${addresses.relation}`, "_root")} as _saved`,
    on: isAt("_row", "_saved"),
  };
}

async function differing(tx: Transaction, placed: Placed): Promise<Column[]> {
  const { reversal, columns } = placed;
  const { saved, on } = pairing(placed);
  const tests = columns.map((each) => sql`bool_and(${agrees(reversal, sql`_saved._before`, each)})`);
  const [found] = await tx.rows<{ isMissing: boolean | null; agree: (boolean | null)[] }>(sql`
    select bool_or(_row.ctid is null) as "isMissing", to_json(array[${list(tests)}]::boolean[]) as agree
    from ${saved} left join ${only(reversal.table)} as _row on ${on}`);
  if (found?.isMissing)
    throw new RowFault(
      `a trigger on "${displayName(reversal.table)}" changes the row's key, or moves the row`,
    );
  return columns.filter((_, index) => found?.agree[index] === false);
}

/** Returns the same rows, which without a key now lie elsewhere. */
async function rewrite(tx: Transaction, placed: Placed, columns: Column[]): Promise<Placed> {
  const { reversal, addresses } = placed;
  const { saved, on } = pairing(placed);
  const before = sql`_saved._before`;
  const differs = any(columns.map((each) => sql`not ${agrees(reversal, before, each)}`));
  const update = sql`update ${only(reversal.table)} as _row
    set ${list(columns.map((each) => sql`${name(each.name)} = ${savedValue(before, reversal, each)}`))}
    from ${saved} where ${all([on, addresses ? undefined : differs])}`;
  if (!addresses) return tx.affect(update).then(() => placed);

  const [moved] = await tx.rows<{
    oids: string;
    tids: string;
  }>(sql`with _moved as (${update} returning _saved._root, _row.tableoid, _row.ctid)
    select array_agg(tableoid order by _root)::text as oids, array_agg(ctid order by _root)::text as tids from _moved`);
  return { ...placed, addresses: rowSetFrom(moved?.oids ?? "{}", moved?.tids ?? "{}") };
}

const replicationRole = (role: string): SQL =>
  sql`select set_config('session_replication_role', ${role}, true)`;

/** Does `work` with the application's triggers off, where the role may do that, and otherwise with them on. */
async function withoutTriggers<T>(tx: Transaction, work: () => Promise<T>): Promise<T> {
  const isOff = await tx
    .savepoint((trial) => trial.affect(replicationRole("replica")))
    .catch((error: unknown) => (asFailure(error).code === "42501" ? 0 : Promise.reject(error)));
  const result = await work();
  if (isOff) await tx.affect(replicationRole("origin"));
  return result;
}

/** One repair can set off a trigger that spoils another table's rows. */
const MOST_ROUNDS = 3;

/** Returns once every row agrees with its record, and otherwise throws a `RowFault`. */
export async function readBack(tx: Transaction, given: Placed[], round = 1): Promise<Placed[]> {
  const found = await Promise.all(
    given.map(async (placed) => ({ placed, columns: await differing(tx, placed) })),
  );
  if (found.every(({ columns }) => columns.length === 0)) return given;

  if (round <= MOST_ROUNDS) {
    const repaired = await withoutTriggers(tx, () =>
      Promise.all(
        found.map(({ placed, columns }) => (columns.length > 0 ? rewrite(tx, placed, columns) : placed)),
      ),
    );
    await checkConstraints(tx);
    return readBack(tx, repaired, round + 1);
  }
  for (const {
    placed: {
      reversal: { table },
      required,
    },
    columns,
  } of found) {
    const wrong = columns.find((each) => required.includes(each));
    if (!wrong) continue;
    throw new RowFault(
      table.hasTriggers
        ? `a trigger keeps changing "${wrong.name}". Disable it, or restore as a role that may set session_replication_role`
        : `the saved value of "${wrong.name}" does not fit ${wrong.fullType} exactly`,
    );
  }
  return given;
}
