import { execFile } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import postgres, { type Sql } from "postgres";
import { sum } from "../lib/core/lists.ts";
import type { LocalAws } from "../local/aws.ts";
import type { LocalPostgres } from "../local/postgres.ts";

export const execute = promisify(execFile);

export interface Bench {
  server: LocalPostgres;
  admin: Sql;
  aws: LocalAws;
  folder: string;
  rounds: number;
}

export interface Copy {
  url: string;
  sql: Sql;
}

export const CLI = new URL("../dist/bin/pg-retention.js", import.meta.url).pathname;

function open({ server }: Bench, name: string): Copy {
  const url = new URL(name, server.url).href;
  return { url, sql: postgres(url, { max: 1, onnotice: () => {} }) };
}

/** Builds a database once, and hands `use` a way to work on fresh copies of it. */
export async function withTemplate<T>(
  bench: Bench,
  schema: string,
  use: (onCopy: <R>(work: (copy: Copy) => Promise<R>) => Promise<R>) => Promise<T>,
): Promise<T> {
  const { admin } = bench;
  await admin`create database original`;
  const { sql } = open(bench, "original");
  await sql.unsafe(schema);
  await sql`vacuum (analyze, freeze)`;
  await sql.end();

  const result = await use(async (work) => {
    await admin`create database copy template original strategy file_copy`;
    const copy = open(bench, "copy");
    try {
      return await work(copy);
    } finally {
      await copy.sql.end();
      await admin`drop database copy with (force)`;
    }
  });
  await admin`drop database original`;
  return result;
}

export async function seconds(work: () => Promise<unknown>): Promise<number> {
  const started = performance.now();
  await work();
  return (performance.now() - started) / 1000;
}

export function percentile(values: number[], share: number): number {
  return values.toSorted((a, b) => a - b)[Math.ceil(share * values.length) - 1] ?? Number.NaN;
}

export const median = (values: number[]): number => percentile(values, 0.5);

export interface CliRun {
  seconds: number;
  stdout: string;
  peakMegabytes: number;
  /** Of the policies' own tables. */
  rows: number;
  /** Of each batch that changed rows. */
  batchMs: number[];
}

/** On Linux `maxRSS` starts at the size of the process that forked, which here is the larger one. */
const TELL_PEAK = `data:text/javascript,${encodeURIComponent(`
  import { readFileSync } from "node:fs";
  process.on("exit", () => console.error(process.platform === "linux"
    ? readFileSync("/proc/self/status", "utf8") : "VmHWM: " + process.resourceUsage().maxRSS));`)}`;

/** The whole command as a user runs it, start-up included. `config` is a path or the file's content. */
export async function runCli(
  bench: Bench,
  url: string,
  config: string | object,
  flags: string[],
  verb = "run",
): Promise<CliRun> {
  const path = typeof config === "string" ? config : join(bench.folder, "retention.json");
  if (typeof config !== "string") writeFileSync(path, JSON.stringify(config));
  const command = [
    "--import",
    TELL_PEAK,
    CLI,
    verb,
    "--config",
    path,
    "--database-url",
    url,
    "--json",
    ...flags,
  ];
  let [log, stdout] = ["", ""];
  const took = await seconds(async () => {
    // A held run and a search that finds something end with other codes, and the caller judges their answers.
    const done = await execute(process.execPath, command, { maxBuffer: 2 ** 26 }).catch(
      (error: { code: number; stdout: string; stderr: string }) =>
        error.code !== 2 && verb !== "run" ? error : Promise.reject(error),
    );
    [log, stdout] = [done.stderr, done.stdout];
  });
  return {
    seconds: took,
    stdout,
    peakMegabytes: Number(/VmHWM:\s+(\d+)/.exec(log)?.[1]) / 1024,
    rows: sum([...log.matchAll(/ total=(\d+)/g)].map(([, rows]) => Number(rows))),
    batchMs: [...log.matchAll(/batch=\d+ rows=\d+ ms=(\d+)/g)].map(([, ms]) => Number(ms)),
  };
}

export function printTable(header: string[], rows: string[][]): void {
  const lines = [header, header.map(() => "---"), ...rows];
  console.log(`\n${lines.map((cells) => `| ${cells.join(" | ")} |`).join("\n")}`);
}

export const inSeconds = (value: number): string => `${value.toFixed(value < 10 ? 2 : 0)} s`;

export const inMs = (value: number): string => `${value.toFixed(value < 10 ? 1 : 0)} ms`;

export const inMegabytes = (runs: CliRun[]): string =>
  `${median(runs.map(({ peakMegabytes }) => peakMegabytes)).toFixed(0)} MB`;

export const medianSeconds = (runs: CliRun[]): number => median(runs.map((run) => run.seconds));

/** Cells for a baseline's time, ours, their ratio and our peak memory. */
export const compared = (baselines: number[], runs: CliRun[]): string[] => [
  inSeconds(median(baselines)),
  inSeconds(medianSeconds(runs)),
  `${(medianSeconds(runs) / median(baselines)).toFixed(2)}×`,
  inMegabytes(runs),
];
