import { parsePolicyText } from "../../actions/index.ts";
import { PolicyError } from "../../core/errors.ts";
import {
  type Catalog,
  type Column,
  displayName,
  readCatalog,
  type Table,
} from "../../postgres/catalog/catalog.ts";
import { epochUnits } from "../../postgres/catalog/epoch.ts";
import { largestTables } from "../../postgres/catalog/largest.ts";
import type { Database, Transaction } from "../../postgres/client/database.ts";
import { bindPolicy } from "../../rule/bind.ts";
import { snakeCase } from "../../rule/family/lookalikes.ts";
import { TIME_TYPES } from "../../rule/timing.ts";
import { type Guess, guessFor, marksDeleted, type TimeColumn } from "./guesses.ts";
import { type Draft, templateText } from "./template.ts";

export interface FirstFile {
  /** A commented policy file that passes `check`, with every policy disabled. */
  text: string;
  /** `reason` says why the table and the column were chosen. */
  policies: { name: string; table: string; column: string; bytes: number; reason: string }[];
  /** Tables with a time column, on which a policy would be refused. */
  skipped: { table: string; reason: string }[];
}

const MAX_POLICIES = 10;

/** A migration tool that lost its old rows would apply those migrations again. */
const MIGRATION_LOG = /migration|schema_history|schema_version|databasechangelog|goose_db_version/i;

export function init(database: Database): Promise<FirstFile> {
  return database.transaction(draftFile, { readOnly: true });
}

async function draftFile(tx: Transaction): Promise<FirstFile> {
  const catalog = await readCatalog(tx);
  const drafts: (Draft & { bytes: number })[] = [];
  const skipped: FirstFile["skipped"] = [];
  for await (const { table, bytes, guess } of candidates(tx, catalog)) {
    const draft = { name: freeName(table.name, drafts), table: displayName(table), ...guess };
    const reason = await refusalOf(tx, catalog, draft, table.oid);
    if (reason) skipped.push({ table: draft.table, reason });
    else drafts.push({ ...draft, bytes });
    if (drafts.length === MAX_POLICIES) break;
  }
  return {
    text: templateText(drafts, catalog.localZone),
    policies: drafts.map(({ name, table, column, bytes, reason }) => ({
      name,
      table,
      column: column.name,
      bytes,
      reason,
    })),
    skipped,
  };
}

interface Candidate {
  table: Table;
  bytes: number;
  guess: Guess;
}

/** The tables that can be dated: largest first, but the doubtful ones last. */
async function* candidates(tx: Transaction, catalog: Catalog): AsyncGenerator<Candidate> {
  const doubtful: Candidate[] = [];
  for (const { oid, bytes } of await largestTables(tx)) {
    const table = await catalog.table(oid);
    const guess = MIGRATION_LOG.test(table.name) ? undefined : guessFor(table, await timeColumns(tx, table));
    // A table that marks its rows as deleted says itself what may go.
    if (guess?.isDoubtful && !marksDeleted(guess)) doubtful.push({ table, bytes, guess });
    else if (guess) yield { table, bytes, guess };
  }
  yield* doubtful;
}

async function timeColumns(tx: Transaction, table: Table): Promise<TimeColumn[]> {
  const found: TimeColumn[] = [];
  for (const column of table.columns) {
    if (TIME_TYPES.includes(column.baseType)) {
      found.push({ name: column.name, zoneless: column.baseType === "timestamp" });
    } else if (mayBeEpoch(column)) {
      const [unit, ...others] = await epochUnits(tx, table, column.name);
      if (unit && others.length === 0) {
        found.push({ name: column.name, unit });
      }
    }
  }
  return found;
}

const mayBeEpoch = ({ name, baseType }: Column): boolean =>
  ["int4", "int8"].includes(baseType) &&
  /(^|_)(at|ts|time|timestamp|epoch|created|expires|expiry)(_ms)?$/.test(snakeCase(name));

/** As much of a table's name as a policy's may have. */
export function nameFor(table: string): string {
  const words = table.toLowerCase().match(/[a-z\d]+/g) ?? [];
  return (/^[a-z]/.test(words[0] ?? "") ? words : ["table", ...words]).join("-").slice(0, 60);
}

function freeName(table: string, drafts: Draft[]): string {
  const base = nameFor(table);
  let name = base;
  for (let copy = 2; drafts.some((draft) => draft.name === name); copy++) name = `${base}-${copy}`;
  return name;
}

/** Tries the very text that would be written, so that no odd name can spoil the file. */
async function refusalOf(
  tx: Transaction,
  catalog: Catalog,
  draft: Draft,
  oid: string,
): Promise<string | undefined> {
  try {
    const file = parsePolicyText(templateText([draft], catalog.localZone));
    for (const policy of file.policies) {
      const { rule, problems } = await bindPolicy(tx, catalog, file, policy);
      if (rule?.table.oid !== oid) return problems[0]?.message ?? "its name reads as another table's.";
    }
    return undefined;
  } catch (error) {
    if (error instanceof PolicyError) return error.problems[0]?.message;
    throw error;
  }
}
