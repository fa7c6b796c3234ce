import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { run } from "../../lib/index.ts";
import { createDatabase } from "../support/database.ts";

export const exampleFile = (example, name) => readFileSync(`examples/${example}/${name}`, "utf8");

/** An example's schema, with its sample data if asked, and its own policy file ready to run. */
export async function openExample(example, { sample = false } = {}) {
  const database = await createDatabase(
    exampleFile(example, "schema.sql") + (sample ? exampleFile(example, "data.sql") : ""),
  );
  const options = { config: `examples/${example}/retention.yaml`, database: database.url };
  return {
    ...database,
    options,
    clean: (more = {}) => run({ ...options, ...more }),
    /** The first column of a query's rows. */
    column: async (query) => (await database.sql.unsafe(query).values()).map(([value]) => value),
  };
}

/** The id that the sample data gives to a name: `md5(name)::uuid`. */
export function idOf(name) {
  return createHash("md5")
    .update(name)
    .digest("hex")
    .replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
}

export const range = (from, to) => Array.from({ length: to - from + 1 }, (_, index) => from + index);

export const batchesIn = (events) => events.filter(({ type }) => type === "batch");

/** Makes the delete of any article for which `condition` is true raise an error. */
export const failingDeletes = (condition) => `
  create function refuse() returns trigger language plpgsql as $$ begin raise exception 'no'; end $$;
  create trigger refuse before delete on articles for each row when (${condition}) execute function refuse();`;
