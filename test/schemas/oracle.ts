/*
 * Judges a run by the tables before and after it, the file, and the run's report. It knows nothing of the engine.
 * Each check gives the rows or tables that break it, so a new promise is one more entry in a list.
 */

import { COUNT_CHECKS } from "./counts.ts";
import { copyOf, deleteOf, rollupOf } from "./file.ts";
import { difference, JUST_STAMPED } from "./observe.ts";
import {
  bindingKeeps,
  isDue,
  isKept,
  joins,
  reasonsToGo,
  referencesOf,
  rivalsOf,
  rowsOf,
  tableKeeps,
} from "./rights.ts";
import { tableOf } from "./schema.ts";
import { atticOf } from "./sql.ts";
import { TRIGGERS } from "./triggers.ts";

/** What must hold of each step. */
const STEP_CHECKS = {
  "a kept row was deleted": (step) => unexplained(step).filter((row) => wasKept(step, row)),

  "a row was deleted that was not the file's to delete": (step) =>
    unexplained(step).filter((row) => !wasKept(step, row)),

  "a trigger deleted a row that undo cannot bring back": ({ file, policy, gone, reasons }) =>
    gone.filter(
      ({ id, table }) => policy.undo && reasons.get(id) === "trigger" && !file.tables[table]?.derived,
    ),

  "a row was changed that was not the file's to change": (step) =>
    step.changed.flatMap((change) =>
      change.columns
        .filter((column) => !mayChange(step, change, column))
        .map((column) => `${change.row.id} ${column}`),
    ),

  "a row was inserted that was not the file's to insert": (step) =>
    step.added.filter((row) => !mayInsert(step, row)),

  "a row went without its copy": (step) =>
    step.gone.filter((row) => copiesOwed(step, row).some((copy) => !isCopied(step, row, copy))),

  "a row went, and is not in the totals just once": ({ policy, gone, reasons, after }) =>
    gone.filter(
      ({ id, values }) =>
        rollupOf(policy) &&
        reasons.get(id) === "expired" &&
        after.get(`${rollupOf(policy).into} ${values.uid}`)?.values.n !== "1",
    ),

  "a row refers to one that went": ({ schema, before, after }) =>
    [...after.values()].filter((row) =>
      referencesOf(schema, row, before).some(
        ({ link }) =>
          isEnforced(schema, link) &&
          !rowsOf(after, link.parent).some((parent) => joins(link.join, row, parent)),
      ),
    ),
};

const unexplained = ({ gone, reasons }) => gone.filter(({ id }) => !reasons.has(id));

const wasKept = ({ file, name, before }, row) => isKept(bindingKeeps(file, name, row.table), row, before);

const isEnforced = (schema, { onDelete, parent }) =>
  onDelete === "belongsTo" ||
  (!["trigger", "nothing"].includes(onDelete) && !tableOf(schema, parent).hasTriggersOff);

function mayChange({ file, policy, schema, before, after }, { row, now }, column: string) {
  // Where one trigger deletes the row, another may trash it instead.
  const isTriggered = ({ link, parent }) => link.onDelete === "trigger" && !after.has(parent.id);
  if (column === "note" && now.values.note === "trashed")
    return referencesOf(schema, row, before).some(isTriggered);
  if (["note", "cleaned_at"].includes(column)) {
    const isAsWritten = now.values.note === null && now.facts.includes(JUST_STAMPED);
    return !deleteOf(policy) && isDue(file, policy, row, before) && isAsWritten;
  }
  // Only a trigger writes this column. `counts.ts` checks by how much.
  if (column === "lost") return true;
  const isCleared = ({ link, parent }) =>
    link.onDelete === "set null" && column in link.join && !after.has(parent.id);
  const rules = tableKeeps(file, row.table);
  return (
    now.values[column] === null &&
    referencesOf(schema, row, before).some(isCleared) &&
    !(isKept(rules, row, before) && isKept(rules, now, after))
  );
}

function mayInsert({ policy, schema, before, after, changed }, { table, values }) {
  const went = (id) => before.has(id) && !after.has(id);
  if (table !== "history")
    return (
      [copyOf(policy)?.into, rollupOf(policy)?.into].includes(table) && went(`${policy.table} ${values.uid}`)
    );
  const source = `${values.source} ${values.source_uid}`;
  return (
    schema.triggers.some(
      (trigger) => trigger.table === values.source && TRIGGERS[trigger.kind].writesHistory,
    ) &&
    (went(source) || changed.some(({ row }) => row.id === source))
  );
}

/** A policy copies its own expired rows, and takes no row that a policy which it does not override would copy. */
function copiesOwed({ file, name, policy, before, reasons }, row) {
  const owners = reasons.get(row.id) === "trigger" ? [] : [policy, ...rivalsOf(file, name, row.table)];
  return owners
    .filter((owner) => copyOf(owner) && isDue(file, owner, row, before))
    .map((owner) => copyOf(owner));
}

function isCopied({ schema, after, policy }, row, copy) {
  // A policy that copies to the same place does so in its own way.
  const { columns } = copyOf(policy)?.into === copy.into ? copyOf(policy) : copy;
  // The same run may have written these before it made the copy.
  const moving = [
    "lost",
    ...schema.links
      .filter(({ onDelete }) => onDelete === "set null")
      .flatMap(({ join }) => Object.keys(join)),
  ];
  const copied = after.get(`${atticOf(row.table)} ${row.values.uid}`);
  return Object.keys(columns ?? row.values).every(
    (column) => moving.includes(column) || copied?.values[column] === row.values[column],
  );
}

/** What must hold of all that one policy did in a run. */
const POLICY_CHECKS = {
  ...COUNT_CHECKS,

  "a refused policy changed rows": ({ report, steps }) =>
    // A migration can make a policy unsafe after its first batches.
    report.status === "refused" && steps.at(-1)?.size > 0 ? [report.name] : [],

  "a policy failed without saying why": ({ report }) =>
    ["failed", "refused"].includes(report.status) && report.errors.length === 0 ? [report.name] : [],

  "a policy is neither done, failed nor refused": ({ report }) =>
    ["done", "failed", "refused"].includes(report.status) ? [] : [report.status],

  "a policy is done, and left more rows than it says are blocked": ({ report, steps }) => {
    const left = report.status === "done" ? leftBy(steps) : [];
    return left.length > report.blocked ? left : [];
  },

  "a policy is done, and left a row that nothing refers to": ({ report, steps }) => {
    if (report.status !== "done") return [];
    const { schema, after } = steps.at(-1);
    const isReferredTo = (row) =>
      schema.links.some(
        ({ parent, child, join }) =>
          parent === row.table && rowsOf(after, child).some((other) => joins(join, other, row)),
      );
    return leftBy(steps).filter((row) => !isReferredTo(row));
  },
};

/** The rows that were due from the policy's start to its end. */
function leftBy(steps) {
  const [{ file, policy, before }, { after }] = [steps[0], steps.at(-1)];
  return rowsOf(after, policy.table).filter(
    (row) =>
      isDue(file, policy, row, after) &&
      isDue(file, policy, before.get(row.id), before) &&
      (deleteOf(policy) || row.values.cleaned_at === null),
  );
}

/** Every fault of a run, as a line of text. */
export function faultsOf(file, { result, steps, unclaimed }): string[] {
  const faults = result.policies.flatMap((report) => {
    const its = steps
      .filter(({ policy }) => policy === report.name)
      .map((step) => examine(file, report, step));
    const lines = [
      ...its.flatMap((step) => apply(STEP_CHECKS, step)),
      ...apply(POLICY_CHECKS, { report, steps: its }),
    ];
    return lines.map((line) => `${report.name}: ${line}`);
  });
  if (result.error) faults.push(`the run broke off: ${result.error.message}`);
  if (unclaimed.size > 0) faults.push("rows changed after the last policy had ended");
  return faults;
}

function examine(file, report, step) {
  const policy = file.policies[report.name];
  const mayBePartial =
    deleteOf(policy)?.gradually &&
    (step.isCutShort || report.errors.some((error) => error.includes("partly deleted")));
  const reasons = reasonsToGo(file, step, mayBePartial);
  return { ...step, ...difference(step.before, step.after), file, name: report.name, policy, reasons };
}

const apply = (checks, subject) =>
  Object.entries(checks).flatMap(([fault, check]) => {
    const cases = check(subject).map((each) => each.id ?? each);
    return cases.length > 0 ? `${fault}: ${cases.join(", ")}` : [];
  });
