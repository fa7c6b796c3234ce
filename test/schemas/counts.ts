/* The part of the oracle which demands that a policy's report equals the difference between the tables. */
import { deleteOf } from "./file.ts";
import { joins, referencesOf } from "./rights.ts";

export const COUNT_CHECKS = {
  "the deleted rows are miscounted": ({ report, steps }) => {
    const own = steps.length > 0 && deleteOf(steps[0].policy) ? [ownRows(report, steps)] : [];
    return compare([...own, ...report.alsoDeleted], tablesOf(steps.flatMap(({ gone }) => gone)));
  },

  "the inserted rows are miscounted": ({ report, steps }) =>
    compare(report.alsoInserted ?? [], tablesOf(steps.flatMap(({ added }) => added))),

  // A row counts each time it is updated. One that was deleted afterwards shows no trace of that, so it is only bounded.
  "the updated rows are miscounted": ({ report, steps }) => {
    const own = steps.length > 0 && !deleteOf(steps[0].policy) ? [ownRows(report, steps)] : [];
    return compare(
      [...own, ...(report.alsoUpdated ?? [])],
      steps.flatMap(seenUpdates),
      steps.flatMap(hiddenUpdates),
    );
  },

  "rows that had not expired are counted as the policy's own": ({ report, steps }) => {
    const acted = steps.flatMap(({ gone, changed, reasons }) => [
      ...gone.filter(({ id }) => reasons.get(id) === "expired"),
      ...changed.filter(({ columns }) => columns.includes("cleaned_at")),
    ]);
    return report.rows > acted.length ? [`${report.rows} reported, ${acted.length} seen`] : [];
  },
};

const ownRows = ({ rows }, [{ policy }]) => ({ table: policy.table, rows });

const tablesOf = (rows) => rows.map(({ table }) => table);

/** A row's table, once for each update of which the row shows a trace. */
const seenUpdates = ({ schema, changed }) =>
  changed.flatMap(({ row, now, columns }) => {
    const cleared = schema.links.filter(({ join }) => columns.some((column) => column in join));
    const counted = now.values.lost - row.values.lost;
    return Array(
      cleared.length +
        counted +
        Number(columns.includes("cleaned_at") || (columns.includes("note") && now.values.note === "trashed")),
    ).fill(row.table);
  });

/** A deleted row's table, once for each update that the row may have had before it went. */
const hiddenUpdates = ({ schema, before, after, gone }) =>
  gone.flatMap((row) => {
    const cleared = referencesOf(schema, row, before).filter(
      ({ link, parent }) => link.onDelete === "set null" && !after.has(parent.id),
    );
    const counted = schema.triggers
      .flatMap((trigger) =>
        schema.links.filter(({ name, parent }) => name === trigger.link && parent === row.table),
      )
      .flatMap(({ child, join }) => gone.filter((other) => other.table === child && joins(join, other, row)));
    return Array(cleared.length + counted.length).fill(row.table);
  });

/** `seen` names a table once for each row that must be reported, and `hidden` for each that may be. */
function compare(reported, seen: string[], hidden: string[] = []) {
  const counted = reported.flatMap(({ table, rows }) => Array(rows).fill(table.replace(/_heir$/, "")));
  return [...new Set([...counted, ...seen])].flatMap((table) => {
    const [said, least, more] = [counted, seen, hidden].map(
      (list) => list.filter((each) => each === table).length,
    );
    return said < least || said > least + more ? `${table} (${said} reported, ${least} seen)` : [];
  });
}
