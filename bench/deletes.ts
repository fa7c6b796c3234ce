import { setTimeout as sleep } from "node:timers/promises";
import {
  type Bench,
  type CliRun,
  type Copy,
  inMs,
  inSeconds,
  median,
  percentile,
  printTable,
  runCli,
  seconds,
  withTemplate,
} from "./harness.ts";
import { transactionsOf } from "./transactions.ts";
import type { Workload } from "./workloads.ts";

const GENTLE_BATCHES = 10;
/** The LIMIT loop is cut short here, and the rest of its time is extrapolated. */
const LOOP_PATIENCE_SECONDS = 60;

const someOf = ({ table, expired }: Workload, rows: number): string =>
  `delete from ${table} where id in (${expired} limit ${rows})`;

/** What is left, in a form to compare. */
async function remainsOf({ sql }: Copy, { table }: Workload): Promise<string> {
  const [remains] = await sql.unsafe(
    `select count(*) || ' rows, ' || sum(hashtext(id::text)) as text from ${table}`,
  );
  return remains?.text;
}

async function walOf({ sql }: Copy, work: () => Promise<unknown>): Promise<number> {
  const [before] = await sql`select pg_current_wal_insert_lsn()::text as lsn`;
  await work();
  const [written] =
    await sql`select (pg_current_wal_insert_lsn() - ${before?.lsn}::text::pg_lsn)::float8 as bytes`;
  return written?.bytes;
}

/** Nothing where its extension is not installed. */
async function rivalOn(
  { sql }: Copy,
  { name, setUp, statement }: NonNullable<Workload["rival"]>,
): Promise<number[]> {
  if ((await sql`select from pg_available_extensions where name = ${name}`).length === 0) return [];
  await sql.unsafe(setUp);
  return [await seconds(() => sql.unsafe(statement))];
}

async function limitLoop(
  { sql }: Copy,
  workload: Workload,
  rows: number,
): Promise<{ seconds: number; whole: boolean }> {
  const giveUpAt = Date.now() + 1000 * LOOP_PATIENCE_SECONDS;
  let [deleted, whole] = [0, false];
  const took = await seconds(async () => {
    while (!whole && Date.now() < giveUpAt) {
      const { count } = await sql.unsafe(someOf(workload, 5000));
      [deleted, whole] = [deleted + count, count < 5000];
    }
  });
  return { seconds: (took * rows) / deleted, whole };
}

async function gentleLoop({ sql }: Copy, workload: Workload, rows: number): Promise<number> {
  const took = await seconds(async () => {
    for (let batch = 0; batch < GENTLE_BATCHES; batch++) {
      await sql.unsafe(someOf(workload, 200));
      await sleep(100);
    }
  });
  return (took * rows) / (200 * GENTLE_BATCHES);
}

async function measure(bench: Bench, workload: Workload, wantsLoops: boolean): Promise<string[]> {
  const withLoops = wantsLoops && !workload.hasNoLoop;
  const [rawWal, ourWal, rivals]: [number[], number[], number[]] = [[], [], []];
  const config = { version: 1, policies: { bench: workload.policy } };
  const flags = workload.guarded ? [] : ["--approve"];
  const [raws, loops, runs]: [number[], { seconds: number; whole: boolean }[], CliRun[]] = [[], [], []];
  const transactionMs: number[] = [];
  const remains = new Set<string>();
  const rows = (): number => runs[0]?.rows ?? 0;

  const gentle = await withTemplate(bench, workload.schema, async (onCopy) => {
    for (let round = 0; round < bench.rounds; round++) {
      await onCopy(async (copy) => {
        rawWal.push(
          await walOf(copy, async () => raws.push(await seconds(() => copy.sql.unsafe(workload.raw)))),
        );
        remains.add(await remainsOf(copy, workload));
      });
      await onCopy(async (copy) => {
        const run = async () => runs.push(await runCli(bench, copy.url, config, flags));
        ourWal.push(
          await walOf(copy, async () => transactionMs.push(...(await transactionsOf(bench.admin, run)))),
        );
        remains.add(await remainsOf(copy, workload));
      });
      const { rival } = workload;
      if (rival) rivals.push(...(await onCopy((copy) => rivalOn(copy, rival))));
      if (!withLoops) continue;
      await onCopy(async (copy) => {
        const loop = await limitLoop(copy, workload, rows());
        loops.push(loop);
        if (loop.whole) remains.add(await remainsOf(copy, workload));
      });
    }
    return withLoops ? onCopy((copy) => gentleLoop(copy, workload, rows())) : undefined;
  });
  if (remains.size > 1)
    throw new Error(`${workload.name}: the methods left different rows: ${[...remains].join("; ")}`);

  const [raw, ours] = [median(raws), median(runs.map((run) => run.seconds))];
  const batchMs = runs.flatMap((run) => run.batchMs);
  const loop = `${inSeconds(median(loops.map((each) => each.seconds)))}${loops.every(({ whole }) => whole) ? "" : " (extrapolated)"}`;
  return [
    workload.name,
    rows().toLocaleString("en"),
    inSeconds(raw),
    inSeconds(ours),
    `${(ours / raw).toFixed(2)}×`,
    `${(median(ourWal) / median(rawWal)).toFixed(2)}×`,
    withLoops ? loop : rivals.length > 0 ? `${workload.rival?.name}: ${inSeconds(median(rivals))}` : "",
    gentle ? inSeconds(gentle) : "",
    inMs(percentile(batchMs, 0.99)),
    inMs(percentile(transactionMs, 0.99)),
    inMs(percentile(transactionMs, 1)),
    `${median(runs.map(({ peakMegabytes }) => peakMegabytes)).toFixed(0)} MB`,
  ];
}

/** Each workload on fresh copies, interleaved with its baselines. */
export async function deletes(bench: Bench, workloads: Workload[], withLoops: boolean): Promise<void> {
  const rows: string[][] = [];
  for (const workload of workloads) rows.push(await measure(bench, workload, withLoops));
  printTable(
    [
      "Workload",
      "Rows",
      "Raw DELETE",
      "pg-retention",
      "Ratio",
      "WAL",
      "LIMIT loop",
      "200 and sleep (extrapolated)",
      "p99 batch",
      "p99 transaction",
      "Longest transaction",
      "Peak memory",
    ],
    rows,
  );
}
