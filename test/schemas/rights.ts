/*
 * What a file allows one policy to do in one step, worked out from the manual's rules and the rows alone.
 * Where the manual leaves room, this allows the most, so that every fault it finds is one.
 */
import { deleteOf } from "./file.ts";
import { EXPIRED, type Row, type Rows } from "./observe.ts";
import type { Step } from "./play.ts";
import { hasForeignKey, restricts } from "./schema.ts";

export const rowsOf = (rows: Rows, table: string) => [...rows.values()].filter((row) => row.table === table);

export const joins = (join, child: Row, parent: Row) =>
  Object.entries(join).every(
    ([ours, theirs]) => child.values[ours] !== null && child.values[ours] === parent.values[theirs],
  );

/** The row that `child` refers to by a link. No link leads into an inheritance child. */
export const parentBy = (link, child: Row, rows: Rows) =>
  rowsOf(rows, link.parent).find((parent) => !parent.isHeir && joins(link.join, child, parent));

/** Each link by which a row refers to another, with that other. */
export const referencesOf = (schema, row: Row, rows: Rows) =>
  schema.links
    .filter(({ child }) => child === row.table)
    .map((link) => ({ link, parent: parentBy(link, row, rows) }))
    .filter(({ parent }) => parent);

/** Whether any of these `keep` rules holds a row. Related rows that are `excused` no longer protect it. */
export function isKept(rules, row: Row, rows: Rows, excused = new Map()) {
  const protects = (rule, other) =>
    other.facts.includes(rule.where) && joins(rule.join, other, row) && !excused.has(other.id);
  return rules.some((rule) =>
    rule.related
      ? rowsOf(rows, rule.related).some((other) => protects(rule, other))
      : row.facts.includes(rule.where),
  );
}

export const tableKeeps = (file, table: string) => file.tables[table]?.keep ?? [];

export const ownKeeps = (file, policy, table: string) => [
  ...tableKeeps(file, table),
  ...((policy.table === table && policy.keep) || []),
];

/** The other policies that delete from a table, and whose rules a policy must therefore respect. */
export const rivalsOf = (file, name: string, table: string) =>
  Object.entries(file.policies)
    .filter(([other]) => other !== name && !file.policies[name].overrides?.includes(other))
    .map(([, rival]) => rival)
    .filter((rival) => rival.table === table && deleteOf(rival));

/** Every rule that forbids this policy to delete a row of the table. */
export const bindingKeeps = (file, name: string, table: string) => [
  ...ownKeeps(file, file.policies[name], table),
  ...rivalsOf(file, name, table).flatMap((rival) => rival.keep ?? []),
];

export function isExpired({ table, where, age }, row: Row, rows: Rows, excused = new Map()) {
  const relatedBy = ({ related, join }) => rowsOf(rows, related).filter((other) => joins(join, other, row));
  const dated = age?.related ? relatedBy(age).filter(({ values }) => values.at !== null) : [row];
  const isOld = ({ facts }) => facts.includes(EXPIRED);
  const isChosen = () =>
    where.related
      ? relatedBy(where).some(({ facts }) => facts.includes(where.where))
      : row.facts.includes(where);
  return (
    row.table === table &&
    dated.some(isOld) &&
    dated.every((each) => isOld(each) || (each !== row && excused.has(each.id))) &&
    (!where || isChosen())
  );
}

export const isDue = (file, policy, row: Row, rows: Rows) =>
  isExpired(policy, row, rows) && !isKept(ownKeeps(file, policy, row.table), row, rows);

/**
 * Why each row may go, by its id: `expired`, as `family`, or by a `trigger`. A row has a reason only if the row above it
 * has one and did go, unless the family `mayBePartial`. A row whose protectors all had reasons of their own is not kept.
 */
export function reasonsToGo(file, step: Step, mayBePartial: boolean) {
  const { policy: name, before, after } = step;
  const reasons = new Map<string, string>();
  if (!deleteOf(file.policies[name])) return reasons;

  const candidates = [...before.values()].filter(({ id }) => mayBePartial || !after.has(id));
  for (let isGrowing = true; isGrowing; ) {
    isGrowing = false;
    for (const row of candidates) {
      if (isKept(bindingKeeps(file, name, row.table), row, before, reasons)) continue;
      const reason = reasonFor(file, step, row, reasons);
      if (!reason || reason === reasons.get(row.id)) continue;
      reasons.set(row.id, reason);
      isGrowing = true;
    }
  }
  return reasons;
}

function reasonFor(file, step: Step, row: Row, reasons) {
  const policy = file.policies[step.policy];
  if (isExpired(policy, row, step.before, reasons)) return "expired";

  const references = referencesOf(step.schema, row, step.before);
  const going = references.filter(({ parent }) => reasons.has(parent.id));
  const planned = going.filter(({ parent }) => reasons.get(parent.id) !== "trigger");
  const named = [deleteOf(policy).with ?? []].flat();
  const follows = ({ link }) =>
    link.onDelete === "cascade" ||
    (restricts(link) && named.includes(row.table)) ||
    (restricts(link) &&
      named.includes("all") &&
      !(hasForeignKey(link) && isSomebodyElses(policy, step, references)));
  const mayBeFamily = row.table !== policy.table || named.includes(row.table);

  if (mayBeFamily && planned.some(follows)) return "family";
  if (isRelatedToExpired(file, step, row, reasons)) return "family";
  const isTriggered = ({ link, parent }) =>
    link.onDelete === "trigger" || (link.onDelete === "cascade" && reasons.get(parent.id) === "trigger");
  return going.some(isTriggered) ? "trigger" : undefined;
}

/** It refers to a surviving row of the policy's table more firmly than to any row that went. */
function isSomebodyElses(policy, { after }: Step, references) {
  const firm = references.filter(({ link }) => link.isNotNull);
  return (
    firm.some(
      ({ link, parent }) => hasForeignKey(link) && parent.table === policy.table && after.has(parent.id),
    ) && firm.every(({ parent }) => after.has(parent.id))
  );
}

/** A `delete` of `related` rows takes them whether or not their owner then goes. */
function isRelatedToExpired(file, { policy: name, before }: Step, row: Row, reasons) {
  const policy = file.policies[name];
  const action = policy.actions.find(({ related }) => related === row.table);
  const isOwner = (owner) =>
    isExpired(policy, owner, before, reasons) &&
    joins(action.join, row, owner) &&
    !isKept(ownKeeps(file, policy, owner.table), owner, before, reasons);
  return action !== undefined && rowsOf(before, policy.table).some(isOwner);
}
