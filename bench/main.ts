import { cpus, totalmem } from "node:os";
import { parseArgs } from "node:util";
import postgres from "postgres";
import { startAws } from "../local/aws.ts";
import { goOffline } from "../local/offline.ts";
import { startPostgres } from "../local/postgres.ts";
import { createScratch } from "../local/scratch.ts";
import { archive } from "./archive.ts";
import { catalog } from "./catalog.ts";
import { deletes } from "./deletes.ts";
import { erase, search } from "./erasure.ts";
import { growth } from "./growth.ts";
import { type Bench, inSeconds, printTable } from "./harness.ts";
import { latency } from "./latency.ts";
import { network } from "./network.ts";
import { orphans } from "./orphans.ts";
import { measureQueue } from "./queue.ts";
import { reader } from "./reader.ts";
import { startup } from "./startup.ts";
import { LOG_SETTINGS } from "./transactions.ts";
import { restore, waiting } from "./undo.ts";
import { WORKLOADS } from "./workloads.ts";

/* npm run bench -- [--rounds N] [--no-loops] [PART...]. GROWTH=WORD picks some of the part "growth". */

async function queue({ server }: Bench): Promise<void> {
  const rows: string[][] = [];
  for (const size of [1_000, 10_000]) {
    const { jobs, sendMessageBatchCalls, queueSeconds, consumeSeconds } = await measureQueue(
      server.url,
      size,
    );
    rows.push([`${jobs}`, `${sendMessageBatchCalls}`, inSeconds(queueSeconds), inSeconds(consumeSeconds)]);
  }
  printTable(["Single-row jobs", "SendMessageBatch calls", "To queue", "To consume"], rows);
}

const OTHER_PARTS = {
  restore,
  waiting,
  orphans,
  search,
  growth,
  network,
  archive,
  erase,
  catalog,
  reader,
  latency,
  queue,
  startup,
};

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { rounds: { type: "string", default: "3" }, "no-loops": { type: "boolean" } },
});
const known = [...WORKLOADS.map(({ name }) => name), ...Object.keys(OTHER_PARTS)];
const unknown = positionals.find((name) => !known.includes(name));
if (unknown) throw new Error(`There is no part "${unknown}". Choose from: ${known.join(", ")}`);
const isWanted = (name: string): boolean => positionals.length === 0 || positionals.includes(name);

const aws = await startAws();
goOffline(aws.endpoint);
// Autovacuum would set to work on each copy at a different moment.
const settings = {
  autovacuum: "off",
  shared_buffers: "1GB",
  max_wal_size: "8GB",
  maintenance_work_mem: "512MB",
  max_locks_per_transaction: 512,
  ...LOG_SETTINGS,
};
const server = await startPostgres({ durable: true, settings });
const scratch = createScratch();
const admin = postgres(server.url, { max: 1 });
const bench: Bench = { server, admin, aws, folder: scratch.path, rounds: Number(values.rounds) };

try {
  const [version] = await admin`show server_version`;
  const memory = `${Math.round(totalmem() / 2 ** 30)} GB`;
  console.log(
    `${cpus().length} × ${cpus()[0]?.model}, ${memory}, Node ${process.version}, PostgreSQL ${version?.server_version}`,
  );
  const workloads = WORKLOADS.filter(({ name }) => isWanted(name));
  if (workloads.length > 0) await deletes(bench, workloads, !values["no-loops"]);
  for (const [name, part] of Object.entries(OTHER_PARTS)) if (isWanted(name)) await part(bench);
} finally {
  await admin.end();
  await Promise.all([server.stop(), aws.stop(), scratch.remove()]);
}
