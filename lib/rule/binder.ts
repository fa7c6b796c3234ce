import { type SQL, sql } from "drizzle-orm";
import { didYouMean } from "../core/words.ts";
import { kindOf } from "../policy/action.ts";
import type { Action, Path, Policy, PolicyFile } from "../policy/types.ts";
import {
  type Catalog,
  type Column,
  displayName,
  fullName,
  type Table,
  type TableName,
} from "../postgres/catalog/catalog.ts";
import type { Transaction } from "../postgres/client/database.ts";
import { DatabaseError } from "../postgres/client/errors.ts";
import type { Graph } from "./family/graph.ts";
import type { DatabaseStep, Step } from "./rule.ts";

/** What resolving one part of a policy can draw on. A part that does not fit throws a `BindError`. */
export interface Binder {
  tx: Transaction;
  catalog: Catalog;
  graph: Graph;
  file: PolicyFile;
  policy: Policy;
  /** The policy's own table. */
  table: Table;
  /** Runs `bind`, and notes its `BindError` at `path`, so that every problem is found at once. */
  part<T>(path: Path, bind: () => T | Promise<T>): Promise<T | undefined>;

  /** Notes what the role was not allowed to read, such as `table feeds`. */
  denied(object: string): void;
}

export class BindError extends Error {
  readonly remedy: string | undefined;

  constructor(message: string, remedy?: string) {
    super(message);
    this.remedy = remedy;
  }
}

/** The exact name, else the only one that differs just in case. */
function named<T>(candidates: T[], wanted: string, namesOf: (candidate: T) => string[]): T | undefined {
  const unquoted = wanted.replace(/"((?:[^"]|"")*)"/g, (_, inner: string) => inner.replaceAll('""', '"'));
  for (const spelling of [wanted, unquoted]) {
    const exact = candidates.find((candidate) => namesOf(candidate).includes(spelling));
    if (exact) return exact;
  }
  const loose = candidates.filter((candidate) =>
    namesOf(candidate).some((each) => each.toLowerCase() === unquoted.toLowerCase()),
  );
  if (loose.length <= 1) return loose[0];
  const options = loose.map((candidate) => `"${namesOf(candidate)[0]}"`).join(" or ");
  throw new BindError(`"${wanted}" could be ${options}. Write it in the exact case.`);
}

export const FOREIGN_ROWS =
  "Its rows cannot be locked or told apart from here, so write a policy in the database that holds them.";

/** For a table that another policy names, whose mistakes are its own to report. */
export const tableNamed = (catalog: Catalog, wanted: string): Promise<Table | undefined> =>
  findTable(catalog, wanted).catch((error: unknown) =>
    error instanceof BindError ? undefined : Promise.reject(error),
  );

const tableAmong = (names: TableName[], wanted: string): TableName | undefined =>
  named(names, wanted, (table) => [displayName(table), fullName(table)]);

/** The same as `tableNamed`, with no round trip. */
export function oidNamed({ names }: Catalog, wanted: string): string | undefined {
  try {
    return tableAmong(names, wanted)?.oid;
  } catch (error) {
    if (error instanceof BindError) return undefined;
    throw error;
  }
}

export async function findTable(catalog: Catalog, wanted: string): Promise<Table> {
  const among = (names: TableName[]): TableName | undefined => tableAmong(names, wanted);
  const found = among(catalog.names);
  if (found) return catalog.table(found.oid);
  if (among(catalog.views)) throw new BindError(`"${wanted}" is a view. Name the table behind it.`);
  if (among(catalog.foreignTables)) throw new BindError(`"${wanted}" is a foreign table. ${FOREIGN_ROWS}`);
  const elsewhere = catalog.names.find((table) => table.name === wanted);
  const hint = elsewhere
    ? ` Did you mean "${displayName(elsewhere)}"?`
    : didYouMean(wanted, catalog.names.map(displayName));
  throw new BindError(`there is no table "${wanted}".${hint}`);
}

export const columnOf = (table: Table, wanted: string): Column | undefined =>
  named(table.columns, wanted, ({ name }) => [name]);

export function findColumn(table: Table, wanted: string): Column {
  const found = columnOf(table, wanted);
  if (found) return found;
  const hint = didYouMean(
    wanted,
    table.columns.map(({ name }) => name),
  );
  throw new BindError(`table "${displayName(table)}" has no column "${wanted}".${hint}`);
}

/** Runs a query that reads no rows, to learn whether the SQL in it compiles. */
export async function probe<Result>(binder: Binder, query: SQL, fault?: string): Promise<Result | undefined> {
  try {
    const [result] = await binder.tx.savepoint((tx) => tx.rows<Result>(query));
    return result;
  } catch (error) {
    if (!(error instanceof DatabaseError) || error.kind !== "permanent") throw error;
    const words = error.verbatim();
    const denied = /^permission denied for (.+)$/.exec(words)?.[1];
    if (!denied) throw new BindError(`${fault ?? "the SQL does not compile"}: ${words}`);
    binder.denied(denied);
    return undefined;
  }
}

export async function compiles(binder: Binder, from: SQL, condition: SQL, fault?: string): Promise<void> {
  await probe(binder, sql`select from ${from} where ${condition} limit 0`, fault);
}

/** The type of an expression, by its catalog name; unknown where the role may not read it. */
export async function typeOf(binder: Binder, from: SQL, expression: SQL): Promise<string | undefined> {
  const found = await probe<{ type: string }>(
    binder,
    sql`select coalesce(base.typname, t.typname)::text as type
      from pg_type t left join pg_type base on base.oid = t.typbasetype
      where t.oid = pg_typeof((select ${expression} from ${from} limit 0))`,
  );
  return found?.type;
}

export function requireVisible(table: Table): Table {
  if (!table.rowSecurity) return table;
  const advice = table.rowSecurityForced
    ? "It is forced, so it binds the owner too. Connect as a role with BYPASSRLS, or use NO FORCE ROW LEVEL SECURITY."
    : "Connect as the table's owner, or as a role with BYPASSRLS.";
  throw new BindError(
    `row-level security on "${displayName(table)}" could hide rows from this role, and with them what protects others. ${advice}`,
  );
}

/** Resolves the action's names against the catalog. `earlier` are the database steps before it. */
export type Bind<Bound> = (
  binder: Binder,
  action: Bound,
  earlier: DatabaseStep[],
) => Promise<Step | undefined>;

/** Undefined for an action that has no step. */
export async function bindAction(
  binder: Binder,
  action: Action,
  earlier: DatabaseStep[] = [],
): Promise<Step | undefined> {
  const code = (await kindOf(action).load?.()) as { bind: Bind<Action> } | undefined;
  return code?.bind(binder, action, earlier);
}

export function requireAttached(table: Table): void {
  const [hidden] = table.halfDetached;
  if (!hidden) return;
  throw new BindError(
    `partition ${hidden.name} of "${displayName(table)}" is half detached, so its rows cannot be seen. Finish the detach, ` +
      "and attach the partition again if its rows still belong to the table.",
    `ALTER TABLE ${hidden.parent} DETACH PARTITION ${hidden.name} FINALIZE;`,
  );
}
