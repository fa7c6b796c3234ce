import { RetentionError } from "../../core/errors.ts";
import { groupBy, sum } from "../../core/lists.ts";
import { inWords } from "../../core/words.ts";
import { flowScalar } from "../../policy/scalar.ts";
import type { PolicyFile } from "../../policy/types.ts";
import type { Counters, TableAccount } from "../../postgres/account.ts";
import { readAccount } from "../../postgres/account.ts";
import type { Table, TableName } from "../../postgres/catalog/catalog.ts";
import { displayName, overlapsOid } from "../../postgres/catalog/catalog.ts";
import { haveChanged } from "../../postgres/catalog/definition.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { RowFault } from "../../postgres/client/errors.ts";
import { tableNamed } from "../../rule/binder.ts";
import { deletes } from "../../rule/family/links.ts";
import type { GroupSet, Rule } from "../../rule/rule.ts";
import { changedTables, isDatabaseStep, isRecorded, linksOf, topOf } from "../../rule/rule.ts";

/*
 * A batch looks at what it did before it commits. Whatever its own statements do not explain is the work of a trigger or a
 * rule. That is counted, and where it would lose something the batch is rolled back.
 */

/** What a batch's statements were meant to do. */
export interface Intent {
  groupSet: GroupSet;
  /** PostgreSQL's counters, just before the first of them. */
  before: Counters;
  /** How many of the rows that the batch was given they deleted, and updated. */
  deleted: number;
  updated: number;
  /** By table oid: the other rows that they were to delete. Absent where the family was not locked and counted. */
  family?: Record<string, number>;
}

/** The rows that a batch changed in one table, beside the policy's own. */
export interface Touched {
  table: TableName;
  /** About how many rows it had, by the statistics. */
  size: number;
  deleted: number;
  updated: number;
  inserted: number;
}

/** A migration has come between the plan and the batch. */
export class DefinitionsChanged extends RetentionError {
  constructor() {
    super("transient", "A table was altered during the run.");
  }
}

/** Throws where the batch must not commit. Its queries can share a round trip, and it makes more only to judge a trigger's deletes. */
export async function audit(tx: Transaction, file: PolicyFile, intent: Intent): Promise<Touched[]> {
  const { rule } = intent.groupSet;
  const [entries, isStale] = await Promise.all([
    readAccount(tx, intent.before),
    haveChanged(tx, rule.tables),
  ]);
  if (isStale) throw new DefinitionsChanged();

  const lines = linesOf(intent, entries);
  for (const line of lines) {
    const fault = await faultIn(tx, file, intent, line);
    if (fault) throw new RowFault(fault);
  }
  const undecided = undecidedIn(rule, lines);
  if (undecided) throw new RowFault(undecided);
  // The rows of a part of a large family are not the policy's own.
  return lines.map(({ table, size, deleted, updated, inserted, isOwn }) => {
    const own = isOwn && !rule.above ? intent : { deleted: 0, updated: 0 };
    return {
      table,
      size,
      deleted: deleted - own.deleted,
      updated: Math.max(0, updated - own.updated),
      inserted,
    };
  });
}

interface Line extends Touched {
  /** The oids of the partitions or inheritance children that were written. */
  members: string[];
  isOwn: boolean;
  isTruncated: boolean;
  /** How many rows the batch meant to delete. Unknown for a cascade that was not counted. */
  meant?: number;
}

/** One line for each table that the batch wrote or meant to. Partitions and inheritance children count with their parent. */
function linesOf({ groupSet, deleted: own, family }: Intent, entries: TableAccount[]): Line[] {
  const { rule } = groupSet;
  const links = linksOf(groupSet);
  const known = rule.tables.toSorted((a, b) => a.descendants.length - b.descendants.length);
  const owners = new Map(
    known.flatMap((table) => [table.oid, ...table.descendants].map((oid) => [oid, table])),
  );
  const ownerOf = ({ oid }: TableName): string => owners.get(oid)?.oid ?? oid;
  const ours = entries.filter(({ oid, root }) => owners.has(oid) || root.schema !== "retention");
  const written = groupBy(ours, ({ oid, root }) => (owners.get(oid) ?? root).oid);
  const reached = groupBy(links, ({ child }) => ownerOf(child));
  const tables = new Map(
    [...owners.values(), ...ours.map(({ root }) => root)].map((each) => [each.oid, each]),
  );

  return [...tables.values()].map((table) => {
    const [its, into] = [written.get(table.oid) ?? [], reached.get(table.oid) ?? []];
    const total = (of: "deleted" | "updated" | "inserted"): number => sum(its.map((entry) => entry[of]));
    const isOwn = ownerOf(rule.table) === table.oid;
    const losing = [...new Set(into.filter(deletes).map(({ child }) => child.oid))];
    const meant = (isOwn ? own : 0) + sum(losing.map((oid) => family?.[oid] ?? 0));
    const writes = [...into.flatMap((link) => link.writes), ...(isOwn ? ownWrites(groupSet) : [])];
    const mayMove = owners.get(table.oid)?.partitionColumns.some((each) => writes.includes(each));
    const moved = mayMove ? Math.max(0, Math.min(total("deleted") - meant, total("inserted"))) : 0;
    return {
      table,
      size: Math.max(0, ...its.map((entry) => entry.size)),
      members: its.map(({ oid }) => oid),
      isOwn,
      isTruncated: its.some(({ isLockedWhole }) => isLockedWhole),
      deleted: total("deleted") - moved,
      updated: total("updated") + moved,
      inserted: total("inserted") - moved,
      meant: family || losing.length === 0 ? meant : undefined,
    };
  });
}

const ownWrites = ({ steps }: GroupSet): string[] =>
  steps
    .filter(isDatabaseStep)
    .flatMap(({ action, writes = {} }) => (action.related ? [] : Object.keys(writes)));

async function faultIn(
  tx: Transaction,
  file: PolicyFile,
  { groupSet }: Intent,
  { table, members, deleted, meant = deleted, isTruncated }: Line,
): Promise<string | undefined> {
  const name = displayName(table);
  if (deleted < meant && !isTruncated)
    return `rows of "${name}" that should go with it stayed, because of a trigger, a rule or a disabled foreign key`;
  if (deleted === meant && !isTruncated) return undefined;

  const { graph, policy, catalog } = topOf(groupSet.rule)?.groupSet.rule ?? groupSet.rule;
  const isHit = (home: Table): boolean =>
    members.some((member) => member === home.oid || home.descendants.includes(member));
  const cause = `a trigger or rule ${isTruncated ? "truncates" : "deletes rows of"} "${name}"`;
  if (graph.keeps.some((keep) => isHit(keep.table))) return `${cause}, in which "tables" keeps rows`;
  if (graph.resources.some((each) => isHit(each.table)))
    return `${cause}, whose resources would be left behind`;
  for (const other of file.policies) {
    if (other.keep.length === 0 || other.enabled === false || policy.overrides?.includes(other.name))
      continue;
    const keeping = await tableNamed(catalog.within(tx), other.table);
    if (!keeping || !isHit(keeping)) continue;
    const remedy = other.name === policy.name ? "" : `. To allow it, add overrides: [${other.name}]`;
    return `${cause}, in which policy "${other.name}" keeps rows${remedy}`;
  }
  if (graph.derived.some(isHit) || !(isTruncated || isRecorded(groupSet))) return undefined;
  return (
    `${cause}, which ${isTruncated ? "no guard can count" : `${policy.undo ? "undo" : "the archive"} cannot record`}. ` +
    `If the table holds nothing to restore, add tables: { ${name}: { derived: true } }`
  );
}

/** A trigger may have copied the person to a table of which the erasure knows nothing. */
function undecidedIn(rule: Rule, lines: Line[]): string | undefined {
  const own = topOf(rule)?.groupSet.rule ?? rule;
  if (!own.policy.onRequest) return undefined;
  const decided = [
    own.table,
    ...changedTables(own),
    ...own.graph.derived,
    ...own.graph.retained.map((each) => each.table),
  ];
  const isDecided = (member: string): boolean => decided.some((each) => overlapsOid(each, member));
  const names = lines
    .filter(({ members, inserted, updated }) => inserted + updated > 0 && !members.every(isDecided))
    .map(({ table }) => displayName(table));
  if (names.length === 0) return undefined;
  return (
    `a trigger writes to ${inWords(
      names.map((each) => `"${each}"`),
      "and",
    )}, and the erasure does not say what becomes of those rows. ` +
    `Add an action with related: ${inWords(names, "or")}, or where a table holds nothing to erase, ` +
    `add tables: { ${names.map((each) => `${flowScalar(each)}: { derived: true }`).join(", ")} }`
  );
}
