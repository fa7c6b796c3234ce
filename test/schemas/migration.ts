/* Draws a migration that changes what one policy's delete does, to be applied while that policy runs. */
import { copiedTables, deleteOf } from "./file.ts";
import { drawTrigger, hasForeignKey, isPartitioned, restricts, tableOf } from "./schema.ts";
import { atticOf, holdersOf, linkSql, script } from "./sql.ts";
import { triggerSql } from "./triggers.ts";

/** Each gives its statements and the schema that they leave, or nothing where it does not apply. */
const MIGRATIONS = {
  "a new column": ({ schema, file, table }) => ({
    schema,
    statements: [table, ...(copiedTables(file).includes(table) ? [atticOf(table)] : [])].map(
      (each) => `alter table ${each} add extra text${each === table ? " default 'new'" : ""}`,
    ),
  }),
  "a new cascade": (given) => relink(given, (link) => link.onDelete === "nothing", "cascade"),
  "a key that now cascades": (given) =>
    relink(given, (link) => hasForeignKey(link) && link.onDelete !== "cascade", "cascade"),
  "a key that now restricts": (given) =>
    relink(given, (link) => hasForeignKey(link) && !restricts(link), "restrict"),
  "a trigger in place of a key": (given) =>
    relink(given, (link) => link.onDelete === "cascade" && link.child !== link.parent, "trigger"),
  "a new trigger": ({ random, schema }) => {
    const trigger = { ...drawTrigger(random, "added", schema), isDisabled: false };
    return {
      schema: { ...schema, triggers: [...schema.triggers, trigger] },
      statements: triggerSql(schema, trigger),
    };
  },
};

/** Changes what some link to the policy's table does on delete. */
function relink({ random, schema, table }, fits, onDelete: string) {
  // Earlier deletes may have left orphans, so the new key must be NOT VALID, which a partitioned table cannot have.
  const old = random.pick(
    schema.links.filter(
      (link) => link.parent === table && fits(link) && !isPartitioned(tableOf(schema, link.child)),
    ),
  );
  if (!old) return undefined;
  const link = { ...old, onDelete, isNotValid: true };
  const holders = hasForeignKey(old) ? holdersOf(schema, old) : [];
  return {
    schema: { ...schema, links: schema.links.map((each) => (each === old ? link : each)) },
    statements: [
      ...holders.map((holder) => `alter table ${holder} drop constraint ${old.name}`),
      ...linkSql(schema, link),
    ],
  };
}

/** The kinds take turns by `number`, where the schema allows. */
export function drawMigration(random, schema, file, number: number) {
  const deleting = Object.keys(file.policies).filter((name) => deleteOf(file.policies[name]));
  const possible = deleting.flatMap((policy) =>
    Object.keys(MIGRATIONS).flatMap((kind) => {
      const { table, pace } = file.policies[policy];
      const change = MIGRATIONS[kind]({ random, schema, file, table });
      // Without a batch size, these few rows would all go in the first batch.
      const after = pace ? "its first batch" : "it has counted";
      return change ? { kind, policy, after, schema: change.schema, sql: script(change.statements) } : [];
    }),
  );
  // The kinds that few schemas allow come first.
  const kinds = Object.keys(MIGRATIONS).reverse();
  const inTurn = [...kinds.slice(number % kinds.length), ...kinds];
  return inTurn.flatMap((wanted) => possible.filter(({ kind }) => kind === wanted))[0];
}
