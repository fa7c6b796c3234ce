import { stringify } from "yaml";
import { seeded } from "../busy/shapes.ts";
import { copiedTables, drawFile } from "./file.ts";
import { drawMigration } from "./migration.ts";
import { drawSchema } from "./schema.ts";
import { schemaSql } from "./sql.ts";

/** The number of seeds in an ordinary test run. */
export const SHORT_RUN = 24;

/** All that a seed fixes. Each part has a stream of its own, so a new part leaves the others as they were. */
export function worldOf(seed: number) {
  const schema = drawSchema(seeded(`schema ${seed}`));
  const file = drawFile(seeded(`file ${seed}`), schema);
  const migration = seed % 2 === 1 ? drawMigration(seeded(`migration ${seed}`), schema, file) : undefined;
  return { schema, file, migration, sql: schemaSql(schema, copiedTables(file)) };
}

export function describeWorld({ sql, file, migration }) {
  const during =
    migration && `-- While ${migration.policy} runs, after ${migration.after}:\n${migration.sql}`;
  return [stringify(file, { aliasDuplicateObjects: false }), during, `-- The schema:\n${sql}`]
    .filter(Boolean)
    .join("\n");
}
