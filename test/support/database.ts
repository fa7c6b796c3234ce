import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, afterEach, beforeEach } from "@jest/globals";
import postgres from "postgres";

const quiet = { onnotice: () => {} };
const cluster = postgres(process.env.TEST_CLUSTER_URL, { ...quiet, max: 1 });

const ofFile = [];
let ofTest: typeof ofFile | undefined;

/**
 * A fresh database, which is dropped after the test that made it, or after the file if `beforeAll` did.
 * `connect` opens another client, which is closed then too. A transaction left open fails the test.
 */
export async function createDatabase(schemaSql?: string, { migrated = false } = {}) {
  const name = `test_${randomUUID().replaceAll("-", "")}`;
  const [url, direct] = [process.env.TEST_POOLED_URL, process.env.TEST_CLUSTER_URL].map(
    (base) => new URL(name, base).href,
  );
  const clients = [];
  const connect = (options = {}) => {
    const client = postgres(direct, { ...quiet, ...options });
    clients.push(client);
    return client;
  };

  await cluster`create database ${cluster(name)} template ${cluster(migrated ? "migrated" : "template1")}`;
  (ofTest ?? ofFile).push({ name, clients });
  if (schemaSql) {
    // A connection of its own, so that a script's `set` and `begin` stay out of the test's pool.
    const loader = connect({ max: 1 });
    await loader.unsafe(schemaSql);
    await loader.end();
  }
  return { name, url, sql: connect(), connect };
}

async function drop(databases) {
  const leaks = [];
  for (const { name, clients } of databases) {
    leaks.push(...(await openTransactions(name)));
    await Promise.all(clients.map((client) => client.end({ timeout: 0 })));
    await cluster`drop database ${cluster(name)} with (force)`;
  }
  if (leaks.length > 0) throw new Error(`A transaction was left open after:\n${leaks.join("\n")}`);
}

/** The server needs a moment to notice that a client has gone. */
async function openTransactions(name, patience = 40) {
  const open = await cluster`
    select query from pg_stat_activity
    where datname = ${name} and backend_type = 'client backend' and xact_start is not null`;
  if (open.length === 0 || patience === 0) return open.map((row) => row.query);
  await sleep(50);
  return openTransactions(name, patience - 1);
}

beforeEach(() => {
  ofTest = [];
});

afterEach(async () => {
  const databases = ofTest;
  ofTest = undefined;
  await drop(databases);
});

afterAll(() => drop(ofFile).finally(() => cluster.end()));
