/*
 * Draws a policy file for a schema. It is written as a newcomer would write it, with no `overrides`, `timezone` or
 * `derived`. `mend` adds those only once a run has asked for them, so a run that fails to ask is caught losing rows.
 */

import { range } from "../support/engine.ts";
import { EXPIRY_DAYS, restricts } from "./schema.ts";
import { atticOf, totalsOf } from "./sql.ts";

export const CONDITIONS = { pinned: "pinned", held: "held_until > now()", closed: "closed" };

export const deleteOf = ({ actions }) => actions.find((action) => action.delete && !action.related)?.delete;
export const copyOf = ({ actions }) => actions.find((action) => action.copy)?.copy;

export const copiedTables = ({ policies }) => [
  ...new Set(Object.values(policies).flatMap((policy) => (copyOf(policy) ? policy.table : []))),
];

export function drawFile(random, schema) {
  const tables = schema.tables
    .map(({ name }) => [name, drawTableRules(random, schema, name)])
    .filter(([, rules]) => Object.keys(rules).length > 0);
  const policies = range(1, 2 + random.below(2)).map((n) => {
    // The first policy is high in the schema, where a delete reaches far.
    const table = random.pick(n === 1 ? schema.tables.slice(0, 2) : schema.tables);
    return [`p${n}`, drawPolicy(random, schema, table)];
  });
  return { version: 1, tables: Object.fromEntries(tables), policies: Object.fromEntries(policies) };
}

function drawTableRules(random, schema, table: string) {
  const belongsTo = schema.links
    .filter(({ child, onDelete }) => child === table && onDelete === "belongsTo")
    .map(({ parent, join }) => ({ table: parent, join }));
  return {
    ...(belongsTo.length > 0 && { belongsTo }),
    ...(random.chance(0.25) && { keep: [drawKeep(random, schema, table)] }),
  };
}

/** `related` and its `join`, for some table that refers to this one. */
function drawRelated(random, { links }, table: string) {
  const link = random.pick(links.filter(({ parent, child }) => parent === table && child !== table));
  return link && { related: link.child, join: link.join };
}

function drawKeep(random, schema, table: string) {
  const related = random.chance(0.35) && drawRelated(random, schema, table);
  return { ...related, where: random.pick([CONDITIONS.pinned, CONDITIONS.pinned, CONDITIONS.held]) };
}

function drawPolicy(random, schema, table) {
  return {
    table: table.name,
    ...(random.chance(0.3) && { where: CONDITIONS.closed }),
    age: "at",
    expire: { after: `${EXPIRY_DAYS} days` },
    ...(random.chance(0.4) && { keep: [drawKeep(random, schema, table.name)] }),
    actions: drawActions(random, schema, table),
    ...(random.chance(0.3) && { undo: "1 day" }),
    ...(random.chance(0.4) && { pace: { batchSize: 2 + random.below(3) } }),
  };
}

function drawActions(random, schema, { name, layout }) {
  if (random.chance(0.15)) return [{ set: { note: null, cleaned_at: "now()" } }];
  const columns = random.chance(0.4) && { columns: { uid: "uid", note: "note" } };
  const related = random.chance(0.15) && drawRelated(random, schema, name);
  const family = random.pick([[], [], "all", "all", restrictingTables(schema, name), [name]]);
  const manner = layout === "range partitions" ? { partitions: "drop" } : { gradually: true };
  return [
    ...(random.chance(0.25) ? [{ copy: { into: atticOf(name), ...columns } }] : []),
    ...(related ? [{ delete: {}, ...related }] : []),
    {
      delete: {
        ...(family.length > 0 &&
          (family[0] !== name || cascadesIntoItself(schema, name)) && { with: family }),
        ...(!related && random.chance(manner.partitions ? 0.6 : 0.2) && manner),
      },
    },
  ];
}

export const rollupOf = ({ actions }) => actions.find((action) => action.rollup)?.rollup;

/** Has some policies choose or date their rows by related ones, or add them up before they go. */
export function withForms(random, schema, file) {
  for (const policy of Object.values(file.policies)) {
    const related = drawRelated(random, schema, policy.table);
    const deletion = deleteOf(policy);
    if (related && !deletion?.gradually && !deletion?.partitions && random.chance(0.3)) {
      if (random.chance(0.5)) policy.where = { ...related, where: CONDITIONS.closed };
      else policy.age = { ...related, column: "at" };
    }
    if (deletion && !policy.undo && ![deletion.with].flat().includes(policy.table) && random.chance(0.25))
      policy.actions.splice(-1, 0, {
        rollup: { into: totalsOf(policy.table), by: { uid: "uid" }, count: "n" },
      });
  }
  return file;
}

const cascadesIntoItself = ({ links }, table: string) =>
  links.some(({ child, parent, onDelete }) => child === table && parent === table && onDelete === "cascade");

/** The other tables whose keys would block a delete from this one, at any depth. */
function restrictingTables({ links }, table: string) {
  const [reached, listed] = [new Set([table]), new Set()];
  for (const parent of reached) {
    for (const link of links.filter(
      (each) => each.parent === parent && ![table, parent].includes(each.child),
    )) {
      if (restricts(link)) listed.add(link.child);
      if (restricts(link) || link.onDelete === "cascade") reached.add(link.child);
    }
  }
  return [...listed];
}

/** The file with the lines that a run's errors ask for, and the names of the policies that are worth another run. */
export function mend(file, schema, reports) {
  const mended = structuredClone(file);
  const again = new Set<string>();
  for (const { name, errors } of reports) {
    const policy = mended.policies[name];
    const text = errors.join("\n");
    const untouched = JSON.stringify([file.timezone, policy, file.tables]);

    if (text.includes("timezone")) mended.timezone = schema.zone;
    for (const [, names] of text.matchAll(/overrides: \[(.*?)\]/g))
      policy.overrides = [...new Set([...(policy.overrides ?? []), ...names.match(/p\d/g)])];
    for (const error of errors.filter((each) => each.includes("derived"))) {
      for (const { child } of schema.links.filter(({ onDelete }) => onDelete === "trigger")) {
        if (error.includes(child) && !hasRules(file, child))
          mended.tables[child] = { ...mended.tables[child], derived: true };
      }
    }
    if (errors.length > 0 && JSON.stringify([mended.timezone, policy, mended.tables]) !== untouched)
      again.add(name);
  }
  return { file: mended, again: [...again] };
}

/** Nobody would call a table derived whose rows they keep or expire. */
const hasRules = ({ tables, policies }, table: string) =>
  tables[table]?.keep || Object.values(policies).some((policy) => policy.table === table);
