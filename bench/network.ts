import { once } from "node:events";
import { connect, createServer } from "node:net";
import { listen } from "../local/listen.ts";
import { type Bench, type CliRun, inSeconds, median, printTable, runCli, withTemplate } from "./harness.ts";
import { backlog } from "./workloads.ts";

const DELAY_MS = 15;
const TERMINATE = "X".charCodeAt(0);

/** Runs the command through a relay, which delays each request and counts those that follow an answer. */
async function runThrough(
  bench: Bench,
  url: string,
  config: object,
  flags: string[],
  delayMs = 0,
): Promise<CliRun & { trips: number }> {
  const address = new URL(url);
  const target = { host: address.hostname, port: Number(address.port), noDelay: true };
  let trips = 0;
  const relay = createServer({ noDelay: true }, (client) => {
    const server = connect(target);
    let isAnswered = true;
    client.on("data", (request) => {
      if (isAnswered && request[0] !== TERMINATE) trips += 1;
      isAnswered = false;
      if (delayMs > 0) setTimeout(() => server.write(request), delayMs);
      else server.write(request);
    });
    server.on("data", (answer) => {
      isAnswered = true;
      client.write(answer);
    });
    for (const socket of [client, server]) socket.on("error", () => client.destroy());
    client.on("close", () => server.destroy());
  });
  address.port = String(await listen(relay));
  const run = await runCli(bench, address.href, config, flags);
  await once(relay.close(), "close");
  return { ...run, trips };
}

const SMALL = `create table events (id int primary key, feed int, created_at timestamptz);
  insert into events select n, n % 10, '2020-01-01' from generate_series(1, 1000) n;
  create index on events (created_at);`;

const FILE_TABLES = Array.from({ length: 8 }, (_, n) => `files_${n}`);
const FILES = `create table owners (id int primary key); insert into owners select generate_series(1, 100);
  ${FILE_TABLES.map(
    (table) => `create table ${table} (owner int primary key references owners on delete cascade, key text);
    insert into ${table} select id, '${table}/' || id from owners;`,
  ).join("")}`;

const familyOf = (tables: number): object => ({
  tables: Object.fromEntries(
    FILE_TABLES.slice(0, tables).map((table) => [
      table,
      { resources: [{ deleteObjects: { bucket: "bench", key: "key" } }] },
    ]),
  ),
  policies: { bench: { table: "owners", where: "true", guard: false, actions: ["delete"] } },
});

/** Round trips, and what they cost a backlog when the database is far away. */
export async function network(bench: Bench): Promise<void> {
  const { policy } = backlog;
  const fileOf = (its: object): object => ({ policies: { bench: its } });
  const never = { ...policy, expire: { after: "100 years" } };
  const forty = { policies: Object.fromEntries(Array.from({ length: 40 }, (_, n) => [`p${n}`, never])) };
  const cases: [name: string, config: object, flags: string[]][] = [
    ["Idle", fileOf(never), []],
    ["--due, with 40 policies and none due", forty, ["--due"]],
    ["One group, one batch", fileOf({ ...policy, groupBy: "feed" }), ["--group", "1"]],
    ["Resources in four tables", familyOf(4), []],
    ["Resources in eight tables", familyOf(8), []],
  ];
  const trips: string[][] = [];
  for (const [name, config, flags] of cases) {
    bench.aws.s3.createBucket("bench");
    await withTemplate(bench, SMALL + FILES, (onCopy) =>
      onCopy(async ({ url }) => {
        await runThrough(bench, url, forty, []);
        trips.push([name, `${(await runThrough(bench, url, config, flags)).trips}`]);
      }),
    );
  }
  printTable(["Run", "Round trips"], trips);

  const [near, far]: [(CliRun & { trips: number })[], CliRun[]] = [[], []];
  await withTemplate(bench, backlog.schema, async (onCopy) => {
    for (let round = 0; round < bench.rounds; round++) {
      near.push(await onCopy(({ url }) => runThrough(bench, url, fileOf(policy), ["--approve"])));
      far.push(await onCopy(({ url }) => runThrough(bench, url, fileOf(policy), ["--approve"], DELAY_MS)));
    }
  });
  const [none, delayed] = [median(near.map((run) => run.seconds)), median(far.map((run) => run.seconds))];
  printTable(
    ["Backlog: batches", "Round trips", "No delay", `${DELAY_MS} ms`, "Ratio"],
    [
      [
        `${near[0]?.batchMs.length}`,
        `${near[0]?.trips}`,
        inSeconds(none),
        inSeconds(delayed),
        `${(delayed / none).toFixed(2)}×`,
      ],
    ],
  );
}
