import type { Database } from "../postgres/database.ts";
import { applyMigrations } from "../state/migrate.ts";

export { migrationSql } from "../state/migrate.ts";

/** Creates or upgrades the `retention` schema, under a lock. */
export async function migrate(database: Database): Promise<{ applied: string[] }> {
  return { applied: await database.transaction((tx) => applyMigrations(tx, "all")) };
}
