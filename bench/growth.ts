import { setTimeout as sleep } from "node:timers/promises";
import { type Bench, inSeconds, printTable, runCli, withTemplate } from "./harness.ts";

/* How the work grows with ten times the rows. */

interface Case {
  name: string;
  size: number;
  schema(size: number): string;
  policy: object;
  tables?: object;
  /** The keys to put in the bucket. */
  objects?(size: number): string[];
}

const OLD = { table: "items", age: "at", expire: { after: "30 days" }, actions: ["delete"] };
const numbered = (size: number, key: (n: number) => string): string[] =>
  Array.from({ length: size }, (_, index) => key(index + 1));

const withFiles = (size: number): string => `
  create table items (id int primary key, at timestamptz); insert into items values (1, '2020-01-01');
  create table files (id int primary key, item int references items on delete cascade, key text);
  insert into files select n, 1, 'f/' || n from generate_series(1, ${size}) n;
  create index on files (item); create index on files (key);`;
const deleteFiles = { deleteObjects: { bucket: "bench", key: "key" } };

const CASES: Case[] = [
  {
    name: "Rows in one group",
    size: 100_000,
    schema: (size) => `create table items (id int primary key, feed int, at timestamptz);
      insert into items select n, 1, now() - interval '30 days' + (n - ${size / 2}) * interval '1 s' - case when n <= ${size / 2} then interval '0' else interval '-1 day' end
      from generate_series(1, ${size}) n;
      create index on items (feed, at);`,
    policy: { ...OLD, groupBy: "feed" },
  },
  {
    name: "Rows under `deleteObjects.under`, 1% expired",
    size: 20_000,
    schema: (size) => `create table items (id int primary key, at timestamptz, folder text);
      insert into items select n, case when n % 100 = 0 then '2020-01-01' else now() end, 'f/' || n || '/' from generate_series(1, ${size}) n;
      create index on items (at); create index on items (folder);`,
    policy: { ...OLD, actions: [{ deleteObjects: { bucket: "bench", under: "folder" } }, "delete"] },
    objects: (size) => numbered(size / 100, (n) => `f/${100 * n}/a`),
  },
  {
    name: "Objects in one row's family",
    size: 10_000,
    schema: withFiles,
    policy: OLD,
    tables: { files: { resources: [deleteFiles] } },
    objects: (size) => numbered(size, (n) => `f/${n}`),
  },
  {
    name: "Objects of one row's `related` rows",
    size: 4_000,
    schema: withFiles,
    policy: { ...OLD, actions: [{ ...deleteFiles, related: "files" }, "delete"] },
    objects: (size) => numbered(size, (n) => `f/${n}`),
  },
  {
    name: "Depth of a self-cascade, with `undo` and `keep`",
    size: 300,
    schema: (
      size,
    ) => `create table items (id int primary key, parent int references items on delete cascade, at timestamptz, pinned boolean);
      insert into items select n, nullif(n - 1, 0), '2020-01-01' from generate_series(1, ${size}) n;
      create index on items (parent);`,
    policy: { ...OLD, undo: "1 day", keep: [{ where: "pinned" }], actions: [{ delete: { with: "items" } }] },
  },
  {
    name: "Partitions of 200 rows, with `undo`",
    size: 200,
    schema: (size) => `create table items (id int, at timestamptz, primary key (id)) partition by range (id);
      do $$ begin for n in 1..${size} loop
        execute format('create table items_%s partition of items for values from (%s) to (%s)', n, 200 * n, 200 * n + 200);
      end loop; end $$;
      insert into items select n, case when n % 2 = 0 then '2020-01-01' else now() end from generate_series(200, ${200 * size + 199}) n;`,
    policy: { ...OLD, undo: "1 day" },
  },
];

async function measure(
  bench: Bench,
  each: Case,
  size: number,
): Promise<{ seconds: number; read: number; megabytes: number; longestMs: number }> {
  const bucket = bench.aws.s3.createBucket("bench");
  for (const key of each.objects?.(size) ?? []) bucket.put(key);
  return withTemplate(bench, each.schema(size), (onCopy) =>
    onCopy(async ({ url, sql }) => {
      const config = { version: 1, tables: each.tables, policies: { bench: each.policy } };
      const { seconds, peakMegabytes, batchMs } = await runCli(bench, url, config, ["--approve"]);
      if (bucket.keys().length > 0) throw new Error(`${each.name}: objects are left.`);
      // A backend reports its figures as it ends.
      await sleep(500);
      const [counted] = await sql`select sum(seq_tup_read + coalesce(idx_tup_fetch, 0))::float8 as read
        from pg_stat_user_tables where schemaname = 'public'`;
      return { seconds, read: counted?.read, megabytes: peakMegabytes, longestMs: Math.max(...batchMs) };
    }),
  );
}

export async function growth(bench: Bench): Promise<void> {
  const rows: string[][] = [];
  for (const each of CASES.filter(({ name }) => name.includes(process.env.GROWTH ?? ""))) {
    const [small, large] = [
      await measure(bench, each, each.size),
      await measure(bench, each, 10 * each.size),
    ];
    rows.push([
      each.name,
      each.size.toLocaleString("en"),
      `${inSeconds(small.seconds)}, ${inSeconds(large.seconds)}`,
      `${(large.seconds / small.seconds).toFixed(1)}×`,
      `${(large.read / small.read).toFixed(1)}×`,
      `${small.megabytes.toFixed(0)} MB, ${large.megabytes.toFixed(0)} MB`,
      `${large.longestMs} ms`,
    ]);
  }
  printTable(
    ["What grows tenfold", "From", "Times", "Time", "Rows read", "Peak memory", "Longest batch"],
    rows,
  );
}
