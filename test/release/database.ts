import { createDatabase } from "../support/database.ts";
import { FIXTURES, fixture } from "./answers.ts";

export const CONFIG = `${FIXTURES}/retention.yaml`;

/** A database as the release left it, which nothing has migrated since. */
export async function releasedDatabase() {
  const { url, sql, connect } = await createDatabase(fixture("database.sql"));
  const column = async (query) => (await sql.unsafe(query).values()).flat();
  return {
    url,
    sql,
    connect,
    column,
    ids: (table) => column(`select id from ${table} order by id`),
    options: { database: url, config: CONFIG },
  };
}
