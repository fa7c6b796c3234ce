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
  policy: object,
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
  const run = await runCli(bench, address.href, { version: 1, policies: { bench: policy } }, flags);
  await once(relay.close(), "close");
  return { ...run, trips };
}

const SMALL = `create table events (id int primary key, feed int, created_at timestamptz);
  insert into events select n, n % 10, '2020-01-01' from generate_series(1, 1000) n;
  create index on events (created_at);`;

/** Round trips, and what they cost a backlog when the database is far away. */
export async function network(bench: Bench): Promise<void> {
  const { policy } = backlog;
  await withTemplate(bench, SMALL, (onCopy) =>
    onCopy(async ({ url }) => {
      const never = { ...policy, expire: { after: "100 years" } };
      await runThrough(bench, url, never, []);
      const idle = await runThrough(bench, url, never, []);
      const scoped = await runThrough(bench, url, { ...policy, groupBy: "feed" }, ["--group", "1"]);
      printTable(
        ["Run", "Round trips"],
        [
          ["Idle", `${idle.trips}`],
          ["One group, one batch", `${scoped.trips}`],
        ],
      );
    }),
  );

  const [near, far]: [(CliRun & { trips: number })[], CliRun[]] = [[], []];
  await withTemplate(bench, backlog.schema, async (onCopy) => {
    for (let round = 0; round < bench.rounds; round++) {
      near.push(await onCopy(({ url }) => runThrough(bench, url, policy, ["--approve"])));
      far.push(await onCopy(({ url }) => runThrough(bench, url, policy, ["--approve"], DELAY_MS)));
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
