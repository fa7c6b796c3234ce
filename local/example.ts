import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import type { Sql } from "postgres";
import type { LocalAws } from "./aws.ts";

export const examplePath = (example: string, file: string): string =>
  fileURLToPath(new URL(`../examples/${example}/${file}`, import.meta.url));

export const exampleSql = (example: string, ...files: string[]): string =>
  files.map((file) => readFileSync(examplePath(example, file), "utf8")).join("\n");

/** Gives Rekognition each collection that a row of photo-events names. */
export async function createCollections(sql: Sql, { rekognition }: LocalAws): Promise<void> {
  const events = await sql<{ id: string }[]>`
    select rekognition_collection_id as id from events where rekognition_collection_id is not null`;
  for (const { id } of events) rekognition.createCollection(id);
}
