import {
  type Bench,
  type CliRun,
  compared,
  inMegabytes,
  inMs,
  inSeconds,
  percentile,
  printTable,
  runCli,
  seconds,
  withTemplate,
} from "./harness.ts";
import { transactionsOf } from "./transactions.ts";
import { undoable } from "./workloads.ts";

/** A million rows come back. The baseline inserts them from a plain table. */
export async function restore(bench: Bench): Promise<void> {
  const config = { version: 1, policies: { bench: undoable.policy } };
  const [baselines, runs, transactionMs]: [number[], CliRun[], number[]] = [[], [], []];
  await withTemplate(bench, undoable.schema, async (onCopy) => {
    for (let round = 0; round < bench.rounds; round++) {
      await onCopy(async ({ sql }) => {
        await sql.unsafe(
          `create table saved (like events); with gone as (${undoable.raw} returning *) insert into saved table gone`,
        );
        baselines.push(await seconds(() => sql`insert into events select * from saved`));
      });
      await onCopy(async ({ url, sql }) => {
        const { runId } = JSON.parse((await runCli(bench, url, config, ["--approve"])).stdout);
        transactionMs.push(
          ...(await transactionsOf(bench.admin, async () =>
            runs.push(await runCli(bench, url, config, [runId], "restore")),
          )),
        );
        const [left] = await sql`select count(*)::int from events`;
        if (left?.count !== 2_000_000)
          throw new Error(`The table has ${left?.count} rows after the restore.`);
      });
    }
  });
  printTable(
    ["INSERT … SELECT of 1M rows", "restore", "Ratio", "Peak memory", "p99 transaction"],
    [[...compared(baselines, runs), inMs(percentile(transactionMs, 0.99))]],
  );
}

const WAITING = {
  policies: {
    bench: {
      table: "files",
      where: "true",
      undo: "1 day",
      guard: false,
      actions: [{ deleteObjects: { bucket: "bench", key: "key" } }, "delete"],
    },
  },
};

/** One run marks the objects, and one after the undo has ended deletes them, at S3's rate of 2,400 keys a second. */
export async function waiting(bench: Bench): Promise<void> {
  const rows: string[][] = [];
  for (const size of [10_000, 100_000]) {
    const bucket = bench.aws.s3.createBucket("bench");
    for (let n = 1; n <= size; n++) bucket.put(`f/${n}`);
    const schema = `create table files (id int primary key, key text unique); insert into files select n, 'f/' || n from generate_series(1, ${size}) n`;
    await withTemplate(bench, schema, (onCopy) =>
      onCopy(async ({ url, sql }) => {
        const marking = await runCli(bench, url, WAITING, []);
        await sql.unsafe(
          "update retention.undo_changes set expires_at = now(); update retention.marks set due_at = now()",
        );
        const deleting = await runCli(bench, url, WAITING, []);
        if (bucket.keys().length > 0) throw new Error("Objects are left.");
        rows.push([
          size.toLocaleString("en"),
          inSeconds(marking.seconds),
          inSeconds(deleting.seconds),
          inMegabytes([deleting]),
        ]);
      }),
    );
  }
  printTable(["Waiting objects", "To mark", "To delete", "Peak memory"], rows);
}
