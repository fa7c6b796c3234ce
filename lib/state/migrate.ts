import { sql } from "drizzle-orm";
import { asFailure, refused } from "../core/errors.ts";
import type { Database, Transaction } from "../postgres/client/database.ts";
import { autocommit } from "../postgres/client/database.ts";
import { DatabaseError } from "../postgres/client/errors.ts";
import { takeLock } from "./lock.ts";
import { MIGRATIONS, type Migration } from "./migrations/index.ts";
import { shareWithRotatedUser } from "./owner.ts";
import { subscriberProblem } from "./publications.ts";

const LEDGER = `CREATE TABLE IF NOT EXISTS "retention"."migrations" (
  "name" text PRIMARY KEY,
  "additive" boolean NOT NULL,
  "applied_at" timestamp with time zone DEFAULT now() NOT NULL
)`;

const statementsOf = ({ name, additive, statements, seeds = [] }: Migration): string[] => [
  ...statements,
  ...seeds,
  `INSERT INTO "retention"."migrations" ("name", "additive") VALUES ('${name}', ${additive})`,
];

export interface Script {
  /** The first migration to include. Default: the first of all. */
  from?: string;
  /** Leaves out the ledger's rows: a subscriber is sent the publisher's, and would stop at the duplicates. */
  subscriber?: boolean;
}

/** For a DBA to run by hand. */
export function migrationSql({ from, subscriber }: Script = {}): string {
  const names = MIGRATIONS.map(({ name }) => name);
  const start = from === undefined ? 0 : names.indexOf(from);
  if (start < 0) {
    throw refused(`There is no migration "${from}". There are: ${names.join(", ")}.`);
  }
  const statements = [
    ...(start === 0 ? ['CREATE SCHEMA IF NOT EXISTS "retention"', LEDGER] : []),
    ...MIGRATIONS.slice(start).flatMap((each) => (subscriber ? each.statements : statementsOf(each))),
  ];
  return ["BEGIN", ...statements, "COMMIT"].map((statement) => `${statement};\n`).join("\n");
}

/** A command that only reads migrates nothing, so it may meet a schema that lacks a later release's table. */
export async function hasTable(tx: Transaction, name: string): Promise<boolean> {
  return (
    (await tx.rows(sql`select from pg_tables where schemaname = 'retention' and tablename = ${name}`))
      .length > 0
  );
}

export const schemaExists = (tx: Transaction): Promise<boolean> => hasTable(tx, "migrations");

/** The same, and this role may read it. */
export async function mayRead(tx: Transaction, name: string): Promise<boolean> {
  const found = await tx.rows(sql`select from pg_class c join pg_namespace n on n.oid = relnamespace
    where nspname = 'retention' and relname = ${name} and has_schema_privilege(n.oid, 'USAGE') and has_table_privilege(c.oid, 'SELECT')`);
  return found.length > 0;
}

/** This role can use the schema, and it is just as this release has it. */
export const isMigrated = (database: Database): Promise<boolean> =>
  autocommit(database, (tx) => unapplied(tx, MIGRATIONS)).then(
    (pending) => pending.length === 0,
    (error: unknown) => (UNREADABLE.includes(asFailure(error).code ?? "") ? false : Promise.reject(error)),
  );

/** There is no such schema or table, or the role may not read it. */
const UNREADABLE = ["3F000", "42P01", "42501"];

export async function pendingOf(tx: Transaction, known: Migration[] = MIGRATIONS): Promise<Migration[]> {
  return (await schemaExists(tx)) ? unapplied(tx, known) : known;
}

async function unapplied(tx: Transaction, known: Migration[]): Promise<Migration[]> {
  const applied = await tx.rows<{ name: string; additive: boolean }>(
    sql`select name, additive from retention.migrations`,
  );
  const breaking = applied.find(
    ({ name, additive }) => !additive && !known.some((each) => each.name === name),
  );
  if (breaking) {
    throw refused(
      `The retention schema was changed by a later release (migration ${breaking.name}). Upgrade pg-retention.`,
    );
  }
  return known.filter((migration) => !applied.some(({ name }) => name === migration.name));
}

/** `additive` is asked by a command that has other work, `all` by `migrate`, and the object by a deployment. */
export type Consent = "additive" | "all" | { subscribersMigratedTo: string | undefined };

async function protectSubscribers(tx: Transaction, pending: Migration[], consent: Consent): Promise<void> {
  if (consent === "all") return;
  const last = pending.at(-1)?.name;
  if (consent !== "additive" && consent.subscribersMigratedTo === last) return;
  const goAhead =
    consent === "additive" ? undefined : `Deploy with the prop subscribersMigratedTo: "${last}"`;
  const problem = await subscriberProblem(tx, pending, goAhead);
  if (problem) throw refused(problem.message);
}

/**
 * Brings the schema up to date and returns what it applied. Older code keeps running beside an additive
 * migration, so those apply themselves, unless the schema is published. The rest wait for `migrate`.
 */
export async function applyMigrations(
  tx: Transaction,
  consent: Consent,
  known: Migration[] = MIGRATIONS,
): Promise<string[]> {
  try {
    if ((await pendingOf(tx, known)).length === 0) return [];
    await takeLock(tx, "migrations");
    const pending = await pendingOf(tx, known);
    await protectSubscribers(tx, pending, consent);
    const isUpgrade = pending.length < known.length;
    if (consent === "additive" && isUpgrade && pending.some(({ additive }) => !additive)) {
      throw refused('The retention schema needs an upgrade. Run "pg-retention migrate".');
    }
    // "if not exists" would still ask for the right to create schemas.
    const schemas = await tx.rows(sql`select from pg_namespace where nspname = 'retention'`);
    if (schemas.length === 0) await tx.affect(sql`create schema retention`);
    await Promise.all([LEDGER, ...pending.flatMap(statementsOf)].map((each) => tx.affect(sql.raw(each))));
    await shareWithRotatedUser(tx);
    return pending.map(({ name }) => name);
  } catch (error) {
    if (!(error instanceof DatabaseError) || error.code !== "42501") throw error;
    throw refused(
      `This role cannot set up or use the retention schema: ${error.message}. ` +
        '"pg-retention check" prints the GRANTs that it needs.',
      error.code,
    );
  }
}
