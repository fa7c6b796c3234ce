import type { Database } from "../postgres/client/database.ts";
import { applyMigrations, type Consent } from "../state/migrate.ts";
import { publicationsOfState } from "../state/publications.ts";

export { migrationSql, type Script } from "../state/migrate.ts";
export { REFRESH } from "../state/publications.ts";

/** Creates or upgrades the `retention` schema, under a lock. */
export async function migrate(database: Database, consent: Consent = "all"): Promise<{ applied: string[] }> {
  return { applied: await database.transaction((tx) => applyMigrations(tx, consent)) };
}

export async function isPublished(database: Database): Promise<boolean> {
  return (await database.transaction(publicationsOfState, { readOnly: true })).length > 0;
}
