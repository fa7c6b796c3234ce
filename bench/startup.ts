import { CLI, execute, median, printTable, seconds } from "./harness.ts";

const CONSUMER = new URL("../dist/lambdas/consumer/index.mjs", import.meta.url).pathname;
const STARTS = 11;

/** Whole processes, Node's own start included. */
export async function startup(): Promise<void> {
  const programs = {
    "Node alone": ["-e", ""],
    "pg-retention run --help": [CLI, "run", "--help"],
    "The consumer's bundle": [CONSUMER],
  };
  const rows: string[][] = [];
  for (const [name, args] of Object.entries(programs)) {
    const times: number[] = [];
    for (let start = 0; start < STARTS; start++)
      times.push(await seconds(() => execute(process.execPath, args)));
    rows.push([name, `${(1000 * median(times)).toFixed(0)} ms`]);
  }
  printTable(["Start-up", "Time"], rows);
}
