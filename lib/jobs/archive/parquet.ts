import { gzipSync } from "node:zlib";
import { ByteWriter, ParquetWriter } from "hyparquet-writer";
import type { ParquetType } from "./values.ts";
import { parquetTypeOf } from "./values.ts";

/** A column as a file has it. `type` is the catalog's name, beneath any domain. */
export interface ArchivedColumn {
  name: string;
  type: string;
  /** Some value is beyond what its type holds, so a second column has PostgreSQL's text of those. */
  hasText?: boolean;
}

/** Each value is PostgreSQL's text. */
export type TextRow = (string | null)[];

/** A row group is held in memory whole, and so is a footer that describes each column of each group. */
const GROUP = { values: 50_000, fewestRows: 2_000, characters: 4_000_000 };

/** A value that its column's type cannot hold. The file must be written again, with `hasText` for that column. */
export class Unfit extends Error {
  readonly column: ArchivedColumn;

  constructor(column: ArchivedColumn) {
    super(`column "${column.name}" has a value that Parquet cannot hold`);
    this.column = column;
  }
}

export interface Encoded {
  /** Good only until the next are asked for. */
  bytes: Uint8Array;
  rows: number;
}

/** One file, a row group at a time. */
export async function* encode(
  columns: ArchivedColumn[],
  batches: AsyncIterable<Iterable<TextRow>>,
  metadata: Record<string, string> = {},
): AsyncGenerator<Encoded> {
  const fields = fieldsOf(columns);
  const bytes = new ByteWriter();
  const file = new ParquetWriter({
    writer: bytes,
    schema: [
      { name: "root", num_children: fields.length },
      ...fields.map(({ name, element }) => ({ name, repetition_type: "OPTIONAL" as const, ...element })),
    ],
    kvMetadata: Object.entries(metadata).map(([key, value]) => ({ key: `pg-retention.${key}`, value })),
    codec: "GZIP",
    compressors: { GZIP: (page) => gzipSync(page, { level: 1 }) },
  });
  const mostRows = Math.max(GROUP.fewestRows, GROUP.values / fields.length);
  let [rows, characters] = [0, 0];

  function drain(): Encoded {
    const written = { bytes: bytes.getBytes(), rows };
    [bytes.index, rows, characters] = [0, 0, 0];
    return written;
  }
  async function endGroup(): Promise<Encoded> {
    const columnData = fields.map(({ name, element, data }) => ({
      name,
      data: data.splice(0),
      encoding: encodingOf(element),
    }));
    await file.write({ columnData, rowGroupSize: rows });
    return drain();
  }

  for await (const batch of batches) {
    for (const row of batch) {
      for (const { index, read, data } of fields) {
        const text = row[index] ?? null;
        data.push(text === null ? null : read(text));
        characters += text?.length ?? 0;
      }
      rows += 1;
      if (rows >= mostRows || characters >= GROUP.characters) yield await endGroup();
    }
  }
  if (rows > 0) yield await endGroup();
  await file.finish();
  yield drain();
}

interface Field extends Pick<ParquetType, "element"> {
  name: string;
  /** Of its value in a row. */
  index: number;
  read(text: string): unknown;
  data: unknown[];
}

/** A column keeps its type in every file, so that the files of a table can be read together. */
function fieldsOf(columns: ArchivedColumn[]): Field[] {
  const own = columns.map((column, index): Field => {
    const { element, read, nearest } = parquetTypeOf(column.type);
    function readOrBound(text: string): unknown {
      const value = read(text);
      if (value === undefined && !column.hasText) throw new Unfit(column);
      return value ?? nearest?.(text);
    }
    return { name: column.name, index, element, read: readOrBound, data: [] };
  });
  const exact = columns.flatMap(({ name, type, hasText }, index): Field[] => {
    const read = (text: string): string | null =>
      parquetTypeOf(type).read(text) === undefined ? text : null;
    return hasText
      ? [{ name: `${name}__text`, index, element: parquetTypeOf("text").element, read, data: [] }]
      : [];
  });
  return [...own, ...exact];
}

/** The library's dictionary takes -0 for 0. */
const encodingOf = ({ type }: ParquetType["element"]): "PLAIN" | undefined =>
  type === "FLOAT" || type === "DOUBLE" ? "PLAIN" : undefined;
