import { readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import {
  type Bench,
  type Copy,
  execute,
  inMs,
  median,
  percentile,
  printTable,
  runCli,
  withTemplate,
} from "./harness.ts";
import { backlog } from "./workloads.ts";

const QUIET_SECONDS = 10;
const RATE = 200;

/** Reads one row and updates another, both at random, so half of its writes meet an expired row. */
const SCRIPT = `
\\set read random(1, 4000000)
\\set write random(1, 4000000)
select payload from events where id = md5(:read::text)::uuid;
update events set payload = 'touched' where id = md5(:write::text)::uuid;
`;

/** The latencies in ms of the transactions that were due while `cleanup` ran, waiting included. */
async function during(bench: Bench, { url }: Copy, cleanup: () => Promise<unknown>): Promise<number[]> {
  const { folder, server } = bench;
  writeFileSync(join(folder, "application.sql"), SCRIPT);
  const options = ["-n", "-f", "application.sql", "-c", "8", "-R", `${RATE}`, "-T", "3600", "-l", url];
  const load = execute(join(server.bin, "pgbench"), options, { cwd: folder });
  await sleep(1000);
  const from = Date.now();
  let to = from;
  try {
    await cleanup();
    to = Date.now();
    // Transactions that queued behind a lock are the slowest, and are logged only if they get their turn.
    await sleep(Math.max(2000, (to - from) / 2));
  } finally {
    // The signal by which pgbench ends its own time limit. Any other loses the end of its log.
    load.child.kill("SIGALRM");
    await load;
  }

  const logs = readdirSync(folder).filter((name) => name.startsWith("pgbench_log"));
  const latencies = logs.flatMap((name) => {
    const lines = readFileSync(join(folder, name), "utf8").trim().split("\n");
    rmSync(join(folder, name));
    return lines.flatMap((line) => {
      const [, , microseconds = 0, , endSeconds = 0, endMicroseconds = 0] = line.split(" ").map(Number);
      const due = endSeconds * 1000 + (endMicroseconds - microseconds) / 1000;
      return due >= from && due <= to ? [microseconds / 1000] : [];
    });
  });
  const expected = (RATE * (to - from)) / 1000;
  if (latencies.length < 0.8 * expected)
    throw new Error(`pgbench ran ${latencies.length} of about ${Math.round(expected)} transactions.`);
  return latencies;
}

/** What an application feels while two million rows go. */
export async function latency(bench: Bench): Promise<void> {
  const config = { version: 1, policies: { bench: backlog.policy } };
  const cleanups: [string, (copy: Copy) => Promise<unknown>, number[][]][] = [
    ["None", () => sleep(1000 * QUIET_SECONDS), []],
    ["pg-retention", ({ url }) => runCli(bench, url, config, ["--approve"]), []],
    ["Raw DELETE", ({ sql }) => sql.unsafe(backlog.raw), []],
  ];
  await withTemplate(bench, backlog.schema, async (onCopy) => {
    for (let round = 0; round < bench.rounds; round++) {
      for (const [, cleanup, rounds] of cleanups)
        rounds.push(await onCopy((copy) => during(bench, copy, () => cleanup(copy))));
    }
  });
  const at = (rounds: number[][], share: number): string =>
    inMs(median(rounds.map((each) => percentile(each, share))));
  printTable(
    [`Cleanup beside ${RATE} transactions a second`, "p50", "p99"],
    cleanups.map(([name, , rounds]) => [name, at(rounds, 0.5), at(rounds, 0.99)]),
  );
}
