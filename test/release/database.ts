import { createDatabase } from "../support/database.ts";
import { FIXTURES, fixture } from "./answers.ts";

export const CONFIG = `${FIXTURES}/retention.yaml`;

/** A database as the release left it, which nothing has migrated since. */
export const releasedDatabase = () => load(fixture("database.sql"), CONFIG);

/** Moves every time in our own tables forward by the same amount, so that no run or undo record expires as the dump ages. */
const AS_IF_JUST_WRITTEN = `do $$
  declare
    age interval := now() - (select max(started_at) from retention.run_policies);
    moment record;
  begin
    for moment in
      select table_name, column_name from information_schema.columns
      where table_schema = 'retention' and udt_name = 'timestamptz' and table_name !~ '^aside_'
    loop
      execute format('update retention.%I set %2$I = %2$I + $1', moment.table_name, moment.column_name) using age;
    end loop;
  end $$`;

export const format2Database = () =>
  load(fixture("format-2/database.sql") + AS_IF_JUST_WRITTEN, `${FIXTURES}/format-2/retention.yaml`);

async function load(dump, config) {
  const { url, sql, connect } = await createDatabase(dump);
  const column = async (query) => (await sql.unsafe(query).values()).flat();
  return {
    url,
    sql,
    connect,
    column,
    ids: (table) => column(`select id from ${table} order by id`),
    options: { database: url, config },
  };
}
