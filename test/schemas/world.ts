import { stringify } from "yaml";
import { seeded } from "../busy/shapes.ts";
import { copiedTables, drawFile, withForms } from "./file.ts";
import { drawMigration } from "./migration.ts";
import { drawSchema } from "./schema.ts";
import { schemaSql } from "./sql.ts";

/** So many seeds have every feature. `npm test` runs a quarter of them, and `.ci/run` all. */
export const SHORT_RUN = 24;

// SCHEMA_SEEDS=300 runs that many seeds, and SCHEMA_FIRST_SEED=17 starts at that one.
export const FIRST_SEED = Number(process.env.SCHEMA_FIRST_SEED ?? 0);
export const SEEDS = Number(process.env.SCHEMA_SEEDS ?? SHORT_RUN / 4);

/** All that a seed fixes. Each part has a stream of its own, so a new part leaves the others as they were. */
export function worldOf(seed: number) {
  const schema = drawSchema(seeded(`schema ${seed}`));
  const file = withForms(seeded(`forms ${seed}`), schema, drawFile(seeded(`file ${seed}`), schema));
  const migration =
    seed % 2 === 1 ? drawMigration(seeded(`migration ${seed}`), schema, file, seed >> 1) : undefined;
  return { schema, file, migration, sql: schemaSql(schema, copiedTables(file)) };
}

export function describeWorld({ sql, file, migration }) {
  const during =
    migration && `-- While ${migration.policy} runs, after ${migration.after}:\n${migration.sql}`;
  return [stringify(file, { aliasDuplicateObjects: false }), during, `-- The schema:\n${sql}`]
    .filter(Boolean)
    .join("\n");
}
