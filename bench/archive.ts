import { spawn } from "node:child_process";
import { once } from "node:events";
import { createWriteStream, readdirSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import { DuckDBInstance } from "@duckdb/node-api";
import {
  type Bench,
  type CliRun,
  type Copy,
  inSeconds,
  median,
  printTable,
  runCli,
  seconds,
  withTemplate,
} from "./harness.ts";

/* ARCHIVE_ROWS=1000000,10000000 gives the sizes. The table has a tenth more rows, which stay. */

const SIZES = (process.env.ARCHIVE_ROWS ?? "1000000").split(",").map(Number);
const OLD = "created_at < now() - interval '30 days'";
const FINGERPRINT = "count(*) || ' ' || sum(id) || ' ' || sum(length(payload)) || ' ' || max(request::text)";

const schemaOf = (rows: number): string => `
  create table audit_log (id bigint not null, created_at timestamptz not null, actor int, action text, request uuid, payload text);
  insert into audit_log
  select n, now() - case when n <= ${rows} then interval '400 days' else interval '10 days' end + n * interval '1.001 ms',
    abs(hashint4(n)) % 5000, 'action-' || n % 20, md5(n::text)::uuid, json_build_object('ref', md5('r' || n), 'n', n % 977)
  from generate_series(1, ${Math.round(rows * 1.1)}) n;
  alter table audit_log add primary key (id);
  create index on audit_log (created_at);`;

/** What a hand-written job does: `COPY … | gzip > file`, and then one DELETE. */
async function copyAndDelete({ sql }: Copy, path: string): Promise<void> {
  const gzip = spawn("gzip", { stdio: ["pipe", "pipe", "inherit"] });
  const rows = await sql.unsafe(`copy (select * from audit_log where ${OLD}) to stdout`).readable();
  await Promise.all([
    pipeline(rows, gzip.stdin),
    pipeline(gzip.stdout, createWriteStream(path)),
    once(gzip, "exit"),
  ]);
  await sql.unsafe(`delete from audit_log where ${OLD}`);
}

async function fingerprintOf(folder: string): Promise<unknown> {
  const duckdb = await DuckDBInstance.create(":memory:", { autoinstall_known_extensions: "false" });
  const connection = await duckdb.connect();
  const read = await connection.runAndReadAll(`select ${FINGERPRINT} from '${folder}/*/*/*.parquet'`);
  connection.closeSync();
  duckdb.closeSync();
  return read.getRows()[0]?.[0];
}

async function measure(bench: Bench, rows: number): Promise<string[]> {
  const [to, gzipped] = [join(bench.folder, "archive"), join(bench.folder, "rows.gz")];
  const policy = {
    table: "audit_log",
    age: "created_at",
    expire: { after: "30 days" },
    actions: [{ archive: { to } }, "delete"],
  };
  const [baselines, runs]: [number[], CliRun[]] = [[], []];
  await withTemplate(bench, schemaOf(rows), async (onCopy) => {
    for (let round = 0; round < bench.rounds; round++) {
      rmSync(to, { recursive: true, force: true });
      await onCopy(async (copy) => baselines.push(await seconds(() => copyAndDelete(copy, gzipped))));
      await onCopy(async ({ url, sql }) => {
        const [due] = await sql.unsafe(`select ${FINGERPRINT} as text from audit_log where ${OLD}`);
        runs.push(await runCli(bench, url, { version: 1, policies: { bench: policy } }, ["--approve"]));
        const found = await fingerprintOf(to);
        if (found !== due?.text) throw new Error(`The archive holds ${found}, and not ${due?.text}.`);
      });
    }
  });
  const files = readdirSync(to, { recursive: true, encoding: "utf8" }).filter((name) =>
    name.endsWith(".parquet"),
  );
  const megabytes = (paths: string[]): string =>
    `${(paths.reduce((sum, path) => sum + statSync(path).size, 0) / 2 ** 20).toFixed(0)} MB`;
  const [baseline, ours] = [median(baselines), median(runs.map((run) => run.seconds))];
  return [
    rows.toLocaleString("en"),
    inSeconds(baseline),
    inSeconds(ours),
    `${(ours / baseline).toFixed(2)}×`,
    `${median(runs.map(({ peakMegabytes }) => peakMegabytes)).toFixed(0)} MB`,
    `${files.length}`,
    megabytes(files.map((name) => join(to, name))),
    megabytes([gzipped]),
  ];
}

export async function archive(bench: Bench): Promise<void> {
  const rows: string[][] = [];
  for (const size of SIZES) rows.push(await measure(bench, size));
  printTable(
    [
      "Rows archived",
      "COPY, gzip and DELETE",
      "pg-retention",
      "Ratio",
      "Peak memory",
      "Files",
      "Parquet",
      "gzip",
    ],
    rows,
  );
}
