import { PolicyError } from "../policy/errors.ts";
import { parsePolicyText } from "../policy/parse.ts";
import { bindPolicy } from "../postgres/bind.ts";
import { type Catalog, type Column, displayName, readCatalog, type Table } from "../postgres/catalog.ts";
import type { Database, Transaction } from "../postgres/database.ts";
import { epochUnits } from "../postgres/epoch.ts";
import { largestTables } from "../postgres/largest.ts";
import { TIME_TYPES } from "../postgres/timing.ts";
import { type Draft, meaningOf, starterText, type TimeColumn } from "./starter.ts";

export interface StarterFile {
  /** A commented policy file that passes `check`, with every policy disabled. */
  text: string;
  policies: { name: string; table: string; column: string; bytes: number }[];
  /** Tables with a time column, on which a policy would be refused. */
  skipped: { table: string; reason: string }[];
}

const MAX_POLICIES = 10;

/** A migration tool that lost its old rows would apply those migrations again. */
const MIGRATION_LOG = /migration|schema_history|schema_version|databasechangelog|goose_db_version/i;

export function init(database: Database): Promise<StarterFile> {
  return database.transaction(draftStarter, { readOnly: true });
}

async function draftStarter(tx: Transaction): Promise<StarterFile> {
  const catalog = await readCatalog(tx);
  const drafts: (Draft & { bytes: number })[] = [];
  const skipped: StarterFile["skipped"] = [];
  for (const { oid, bytes } of await largestTables(tx)) {
    if (drafts.length === MAX_POLICIES) break;
    const table = await catalog.table(oid);
    const [column, ...otherColumns] = MIGRATION_LOG.test(table.name) ? [] : await timeColumns(tx, table);
    if (!column) continue;

    const draft = { name: freeName(table.name, drafts), table: displayName(table), column, otherColumns };
    const reason = await refusalOf(tx, catalog, draft, oid);
    if (reason) skipped.push({ table: draft.table, reason });
    else drafts.push({ ...draft, bytes });
  }
  return {
    text: starterText(drafts),
    policies: drafts.map(({ name, table, column, bytes }) => ({ name, table, column: column.name, bytes })),
    skipped,
  };
}

/** The likeliest to date a row come first. */
async function timeColumns(tx: Transaction, table: Table): Promise<TimeColumn[]> {
  const found: TimeColumn[] = [];
  for (const column of table.columns) {
    if (TIME_TYPES.includes(column.baseType)) {
      found.push({ name: column.name, zoneless: column.baseType === "timestamp" });
    } else if (mayBeEpoch(column)) {
      const [unit, ...others] = await epochUnits(tx, table, column.name);
      if ((unit === "seconds" || unit === "milliseconds") && others.length === 0) {
        found.push({ name: column.name, unit });
      }
    }
  }
  return found.sort((a, b) => meaningOf(a).rank - meaningOf(b).rank);
}

const mayBeEpoch = ({ name, baseType }: Column): boolean =>
  ["int4", "int8"].includes(baseType) &&
  /(^|_)(at|ts|time|timestamp|epoch|created|expires|expiry)(_ms)?$/i.test(
    name.replace(/(?<=[a-z])(?=[A-Z])/g, "_"),
  );

function freeName(table: string, drafts: Draft[]): string {
  const words = table.toLowerCase().match(/[a-z\d]+/g) ?? [];
  const base = (/^[a-z]/.test(words[0] ?? "") ? words : ["table", ...words]).join("-").slice(0, 60);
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
    const file = parsePolicyText(starterText([draft]));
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
