import { existsSync, mkdirSync, mkdtempSync, readdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { DuckDBInstance } from "@duckdb/node-api";

export const newFolder = () => mkdtempSync(join(process.env.TEST_SCRATCH, "archive-"));

/** A path that cannot be made into a folder. */
export function blocked() {
  const file = join(newFolder(), "file");
  writeFileSync(file, "");
  return join(file, "archive");
}

/** Every file in a folder, hidden ones too, by its path from there. */
export const filesIn = (folder: string) =>
  (existsSync(folder) ? readdirSync(folder, { recursive: true, withFileTypes: true }) : [])
    .filter((entry) => entry.isFile())
    .map(({ parentPath, name }) => join(parentPath, name).slice(folder.length + 1))
    .sort();

/** A folder with what was uploaded to a bucket of the stand-in. */
export function download(bucket) {
  const folder = newFolder();
  for (const [key, bytes] of bucket.contents) {
    mkdirSync(dirname(join(folder, key)), { recursive: true });
    writeFileSync(join(folder, key), bytes);
  }
  return folder;
}

/** The rows of a query, as arrays. */
export async function duckdb(query: string) {
  const instance = await DuckDBInstance.create(":memory:", {
    autoinstall_known_extensions: "false",
    autoload_known_extensions: "false",
    threads: "1",
  });
  const connection = await instance.connect();
  try {
    return structuredClone((await connection.runAndReadAll(query)).getRowsJS());
  } finally {
    connection.closeSync();
    instance.closeSync();
  }
}

export const parquet = (folder: string, table: string) =>
  `read_parquet('${folder}/${table}/*/*.parquet', hive_partitioning = true, union_by_name = true)`;

/** The values of one expression, in order, over all that the archive holds of a table such as `public.items`. */
export async function archived(folder: string, table: string, value = "id") {
  if (!filesIn(join(folder, table)).some((name) => name.endsWith(".parquet"))) return [];
  return Array.from(
    await duckdb(`select ${value} from ${parquet(folder, table)} order by 1`),
    ([each]) => each,
  );
}
