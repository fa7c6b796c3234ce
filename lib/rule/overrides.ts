import { isDeepStrictEqual } from "node:util";
import { stringify } from "yaml";
import type { Problem } from "../core/errors.ts";
import { isObject } from "../core/errors.ts";
import { inWords } from "../core/words.ts";
import { archiveOf, handlerOf, leadsToDelete, resourceNamesOf, traitsOf } from "../policy/action.ts";
import { keptRows } from "../policy/describe.ts";
import { flowScalar } from "../policy/scalar.ts";
import type { Action, Keep, Policy, PolicyFile, ResourceName } from "../policy/types.ts";
import { formatDuration, toMilliseconds } from "../policy/values/duration.ts";
import type { Table } from "../postgres/catalog/catalog.ts";
import { displayName, overlaps, overlapsOid } from "../postgres/catalog/catalog.ts";
import type { Transaction } from "../postgres/client/database.ts";
import { bindPolicy } from "./bind.ts";
import { oidNamed } from "./binder.ts";
import type { Link } from "./family/links.ts";
import { deletes } from "./family/links.ts";
import { joinText } from "./pairs.ts";
import type { Join, Rule } from "./rule.ts";
import {
  deletedTables,
  guardedLinksOf,
  isDatabaseStep,
  isOutsideStep,
  pathOfDelete,
  protections,
  removesRows,
  stepsOn,
} from "./rule.ts";

/*
 * A policy's `keep`, copy, archive and outside actions bind only that policy. So a policy whose deletes reach the same rows is
 * refused until it does the same for them, or says in `overrides` that it need not.
 */

/** Something that another policy does for the rows of a table, and that this one would pass over. */
interface Bypass {
  other: Policy;
  table: Table;
  /** Completes "which policy X ...". */
  what: string;
  /** The way out that loses nothing. */
  advice: string;
  /** What to paste for that. */
  lines?: object;
  /** The same, where it belongs in the policy itself. */
  line?: string;
}

export async function bypassedPolicies(tx: Transaction, file: PolicyFile, rule: Rule): Promise<Problem[]> {
  const { policy } = rule;
  // The user's code may delete all that hangs on a row which it is handed.
  const handed = stepsOn(rule)
    .filter(isDatabaseStep)
    .flatMap(({ guarded }) => guarded ?? []);
  const deleted = deletedTables({ ...rule, steps: stepsOn(rule) });
  const lost = [
    ...deleted,
    ...handed.flatMap(({ root, links }) => [root, ...links.filter(deletes).map(({ child }) => child)]),
  ];
  const bypasses: Bypass[] = [];
  for (const other of policy.enabled !== false && lost.length > 0 ? file.policies : []) {
    if (other.name === policy.name || other.enabled === false || policy.overrides?.includes(other.name))
      continue;
    bypasses.push(...orphanedResources(file, rule, deleted, other));
    if (!actionsOn(other).some(leadsToDelete)) continue;
    bypasses.push(...ignoredKeeps(rule, lost, other));
    if (policy.onRequest) continue;
    bypasses.push(
      ...(await neededByRestore(tx, file, rule, other)),
      ...skippedCopies(rule, deleted, other),
      ...(await skippedArchive(tx, file, rule, deleted, other)),
    );
  }
  const overrides = [...new Set([...(policy.overrides ?? []), ...bypasses.map(({ other }) => other.name)])];
  return bypasses.map(({ other, table, what, advice, lines, line }) => ({
    ...file.locate(["policies", policy.name, ...pathOfDelete(rule)]),
    severity: "error",
    policy: policy.name,
    message: `this deletes rows of "${displayName(table)}" ${what.replace("POLICY", `policy "${other.name}"`)}. ${advice}`,
    remedy: [
      ...(lines ? [stringify({ tables: { [displayName(table)]: lines } }).trimEnd()] : []),
      ...(line ? [line] : []),
      `# Or, to delete them all the same, add this to policy "${policy.name}":`,
      `overrides: [${overrides.join(", ")}]`,
    ].join("\n"),
  }));
}

const actionsOn = ({ actions }: Policy): Action[] => actions.filter((action) => action.if !== false);

const isRemoval = (action: Action): boolean => traitsOf(action).role === "remove";

function among({ catalog }: Rule, tables: Table[], wanted: string): Table | undefined {
  const oid = oidNamed(catalog, wanted);
  return tables.find((table) => oid && overlapsOid(table, oid));
}

const linksInto = (rule: Rule, table: Table): Link[] =>
  guardedLinksOf(rule).filter((link) => deletes(link) && overlaps(link.child, table));

function ignoredKeeps(rule: Rule, deleted: Table[], other: Policy): Bypass[] {
  const table = among(rule, deleted, other.table);
  const ignored = table ? other.keep.filter((keep) => !honours(rule, table, other, keep)) : [];
  if (!table || ignored.length === 0) return [];
  const fitsTables = ignored.every(({ kind }) => kind !== "newest");
  return [
    {
      other,
      table,
      what: `that POLICY keeps: ${inWords(ignored.map(keptRows), "and")}`,
      advice: fitsTables
        ? 'To keep them from every policy, move that rule under "tables":'
        : "Give this policy the same rule.",
      lines: fitsTables ? { keep: ignored.map(asWritten) } : undefined,
    },
  ];
}

function asWritten(keep: Keep): object {
  if (keep.kind === "referenced")
    return { referenced: keep.except.length > 0 ? { except: keep.except } : true };
  if (keep.kind !== "related") return { ...keep, kind: undefined };
  const { table, join, through } = keep.related;
  return {
    related: table,
    join,
    through: through?.map((stop) => (stop.join ? { related: stop.table, join: stop.join } : stop.table)),
    where: keep.where,
  };
}

const isSameKeep = (a: Keep, b?: Keep): boolean =>
  isDeepStrictEqual({ ...a, reason: "" }, { ...b, reason: "" });

function honours(rule: Rule, table: Table, other: Policy, keep: Keep): boolean {
  const { policy, graph } = rule;
  const covers = (home: Table): boolean => home.oid === table.oid || home.descendants.includes(table.oid);
  if (graph.keeps.some((each) => covers(each.table) && isSameKeep(keep, each.source?.written))) return true;
  const rankingOf = ({ age, groupBy, where, whereRelated }: Policy) => [age, groupBy, where, whereRelated];
  const ranksAlike = keep.kind !== "newest" || isDeepStrictEqual(rankingOf(policy), rankingOf(other));
  if (covers(rule.table)) return ranksAlike && policy.keep.some((own) => isSameKeep(keep, own));
  // The policy keeps each of its rows that has such a child, by the very links that it deletes along.
  return linksInto(rule, table).every((link) =>
    policy.keep.some((own, index) => {
      const bound = rule.keep[index];
      if (bound?.kind !== "related" || link.causes.some(Boolean)) return false;
      const where = own.kind === "related" ? own.where : undefined;
      const isAlong = ({ table: child, pairs, through }: Join): boolean =>
        !through && child === link.child && joinText(pairs) === joinText(link.pairs);
      return (
        bound.joins.some(isAlong) && (where === undefined || (keep.kind === "where" && keep.where === where))
      );
    }),
  );
}

/** The tables into which the policy writes its rows before it deletes them. */
const destinationsOf = (
  { catalog }: Rule,
  policy: Policy,
): { action: Action; into: string; oid?: string }[] =>
  actionsOn(policy).flatMap((action) => {
    const traits = traitsOf(action);
    return traits.role === "accompany"
      ? [{ action, into: traits.into, oid: oidNamed(catalog, traits.into) }]
      : [];
  });

function skippedCopies(rule: Rule, deleted: Table[], other: Policy): Bypass[] {
  const table = among(rule, deleted, other.table);
  if (!table) return [];
  const own = overlaps(table, rule.table) ? destinationsOf(rule, rule.policy) : [];
  return destinationsOf(rule, other)
    .filter(({ oid }) => !own.some((each) => each.oid === oid))
    .map(({ action, into }) => ({
      other,
      table,
      what: `that POLICY would first write to "${into}"`,
      advice: overlaps(table, rule.table)
        ? `Give this policy the same ${action.kind}.`
        : `To let that policy take them first, give this one keep: [{ related: ${flowScalar(displayName(table))} }].`,
    }))
    .filter(() => !leavesAlone(rule, table, other));
}

/** The policy keeps every row that has any child in the table, so its cascade finds none. */
const leavesAlone = (rule: Rule, table: Table, other: Policy): boolean =>
  !overlaps(table, rule.table) && honours(rule, table, other, { kind: "where", where: "true" });

async function skippedArchive(
  tx: Transaction,
  file: PolicyFile,
  rule: Rule,
  deleted: Table[],
  other: Policy,
): Promise<Bypass[]> {
  const { to } = archiveOf(other) ?? {};
  if (to === undefined) return [];
  const archivedBy = (each: Rule): Table[] =>
    deletedTables({
      ...each,
      steps: each.steps.filter(isDatabaseStep).filter(({ isArchived }) => isArchived),
    });
  const { rule: theirs } = await bindPolicy(tx, rule.catalog.within(tx), file, other, [], rule.graph);
  const named = among(rule, deleted, other.table);
  const archived = theirs ? archivedBy(theirs) : named ? [named] : [];
  const ours = archiveOf(rule.policy)?.to === to ? archivedBy(rule) : [];
  const table = deleted.find(
    (each) =>
      archived.some((its) => overlaps(its, each)) && !ours.includes(each) && !leavesAlone(rule, each, other),
  );
  const advice = "Give this policy the same archive.";
  return table ? [{ other, table, what: `that POLICY would first archive to ${to}`, advice }] : [];
}

/** A row that is kept for being referred to is free to go once its referrers have gone, and their restore would need it. */
async function neededByRestore(
  tx: Transaction,
  file: PolicyFile,
  rule: Rule,
  other: Policy,
): Promise<Bypass[]> {
  const lengthOf = ({ undo }: Policy): number => (undo ? toMilliseconds(undo) : 0);
  const referrers = protections(rule.keep).filter(({ isUpward }) => !isUpward);
  if (!other.undo || lengthOf(other) <= lengthOf(rule.policy) || referrers.length === 0 || !removesRows(rule))
    return [];

  const { rule: theirs } = await bindPolicy(tx, rule.catalog.within(tx), file, other, [], rule.graph);
  const saved = theirs ? deletedTables(theirs) : [];
  const referrer = referrers.find(({ table }) => saved.some((each) => overlaps(each, table)));
  if (!referrer) return [];
  const what = `that POLICY needs in order to restore its rows of "${displayName(referrer.table)}"`;
  const advice = "Give this policy an undo that is at least as long:";
  return [{ other, table: rule.table, what, advice, line: `undo: ${formatDuration(other.undo)}` }];
}

function orphanedResources(file: PolicyFile, rule: Rule, deleted: Table[], other: Policy): Bypass[] {
  const ours = rule.steps.filter(isOutsideStep);
  return actionsOn(other).flatMap((action) => {
    const table = among(rule, deleted, action.related?.table ?? other.table);
    const [first, ...rest] = resourceNamesOf(action);
    // A handler that is called for rows which stay, such as one that sends a mail, deletes nothing of theirs.
    if (!table || !first || (handlerOf(action) && !actionsOn(other).some(isRemoval))) return [];
    const isCovered = ({ store, reference }: ResourceName): boolean =>
      ours.some(
        (step) =>
          overlaps(step.below?.table ?? step.join?.table ?? rule.table, table) &&
          resourceNamesOf(step.action).some(
            (own) =>
              own.store === store && ("row" in reference || isDeepStrictEqual(own.reference, reference)),
          ),
      );
    const names = [first, ...rest.filter(({ store }) => store === first.store)];
    if (names.every(isCovered) || leavesAlone(rule, table, other)) return [];
    return {
      other,
      table,
      what: "whose resources only POLICY deletes, so those would be orphaned",
      advice: `Put its ${action.kind} under the table's resources:`,
      lines: { resources: [{ [action.kind]: writtenDetails(file, other, action) }] },
    };
  });
}

/** What stands under the action's name in the file, less its `related`. */
function writtenDetails({ written }: PolicyFile, policy: Policy, action: Action): unknown {
  const { policies } = written as { policies: Record<string, { actions: Record<string, unknown>[] }> };
  const details = [policies[policy.name]?.actions].flat()[policy.actions.indexOf(action)]?.[action.kind];
  return isObject(details)
    ? { ...details, related: undefined, join: undefined, through: undefined }
    : details;
}
