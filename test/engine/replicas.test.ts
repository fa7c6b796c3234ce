import { spawn } from "node:child_process";
import { join } from "node:path";
import postgres from "postgres";
import { run } from "../../lib/index.ts";
import { databaseOn } from "../../lib/postgres/client/database.ts";
import { readSignals } from "../../lib/state/signals.ts";
import { startPostgres } from "../../local/postgres.ts";
import { createScratch } from "../../local/scratch.ts";
import { fileOf, items, oldItems } from "../support/engine.ts";
import { until } from "../support/until.ts";

let primary;
let sql;

beforeEach(async () => {
  primary = await startPostgres();
  sql = postgres(primary.url, { max: 1, onnotice: () => {} });
  await sql.unsafe(`${items(3)} create table ticks ()`);
});

afterEach(async () => {
  await sql.end();
  await primary.stop();
});

const fallBehind = () =>
  until(async () => {
    await sql`insert into ticks default values`;
    return (await sql`select from pg_stat_replication where replay_lag > '1 second'`).length > 0;
  });

test("batches keep a second apart while a standby lags", async () => {
  const settings = { recovery_min_apply_delay: "1h", wal_receiver_status_interval: 1 };
  const standby = await startPostgres({ standbyOf: primary.url, settings });
  try {
    await fallBehind();
    const policy = { ...oldItems, pace: { batchSize: 1, replicaLag: "1 second" } };

    await run({ config: fileOf(policy), database: primary.url });

    const batches = await sql`
      select logged_at - lag(logged_at) over (order by id) > '0.9 seconds' as rested
      from retention.cleanup_log order by id`;
    expect(batches.map(({ rested }) => rested)).toEqual([null, true, true]);
  } finally {
    await standby.stop();
  }
});

test("a log archiver is not taken for a lagging standby", async () => {
  const scratch = createScratch();
  const archiver = spawn(join(primary.bin, "pg_receivewal"), [
    "-d",
    primary.url,
    "-D",
    scratch.path,
    "-s",
    "1",
  ]);
  try {
    const { runId } = await run({ config: fileOf(oldItems), database: primary.url });
    await fallBehind();

    const signals = await databaseOn(sql).transaction((tx) => readSignals(tx, { runId, policy: "p" }, 1));

    expect(signals.replicaLagMs).toBe(0);
  } finally {
    archiver.kill("SIGKILL");
    await scratch.remove();
  }
});
