import { join } from "node:path";
import { sum } from "../lib/core/lists.ts";
import type { ReceiptsReport } from "../lib/core/receipts.ts";
import type { CliRun } from "./harness.ts";
import {
  type Bench,
  compared,
  execute,
  inMegabytes,
  inSeconds,
  medianSeconds,
  printTable,
  runCli,
  seconds,
  withTemplate,
} from "./harness.ts";

/** Of each of the four tables below `users`. The person has a quarter of their 1,000 rows in each. */
const ROWS = Number(process.env.ERASURE_ROWS ?? 1_000_000);
const PEOPLE = Number(process.env.ERASURE_PEOPLE ?? 1_000);
const OWNER = `1 + n % ${ROWS / 250}`;
const SERIES = `generate_series(1, ${ROWS}) as n`;

const SCHEMA = `
  create table users (id bigint primary key, email text, erased_at timestamptz);
  create table posts (id bigint primary key, user_id bigint not null, body text);
  create table comments (id bigint primary key, post_id bigint not null, body text);
  create table orders (id bigint primary key, user_id bigint not null, address text);
  create table events (id bigint primary key, user_id bigint not null, payload text);
  insert into users select n, n || '@example.com' from ${SERIES};
  insert into posts select n, ${OWNER}, md5(n::text) from ${SERIES};
  insert into comments select n, n, md5(n::text) from ${SERIES};
  insert into orders select n, ${OWNER}, md5(n::text) from ${SERIES};
  insert into events select n, ${OWNER}, md5(n::text) from ${SERIES};
  alter table posts add foreign key (user_id) references users;
  alter table comments add foreign key (post_id) references posts;
  alter table orders add foreign key (user_id) references users;
  create index on posts (user_id);
  create index on comments (post_id);
  create index on orders (user_id);
  create index on events (user_id);`;

const erasure = {
  table: "users",
  onRequest: true,
  identifiers: ["email"],
  actions: [
    { delete: { with: "all" }, related: "posts" },
    { delete: {}, related: "events", join: { user_id: "id" } },
    { set: { address: null }, related: "orders" },
    { set: { email: null, erased_at: "now()" } },
  ],
};
/** A tenth of the events, none of them the person's, which the erasure must read through all the same. */
const expiry = { table: "events", where: "id % 10 = 5", undo: "7 days", actions: ["delete"] };

const CONFIG = { policies: { erasure, expiry } };

/** Each of the people has 1,000 rows. It is the whole command, start-up and first migration included. */
export async function erase(bench: Bench): Promise<void> {
  async function timed(url: string, withUndo: boolean, people: number): Promise<CliRun> {
    if (withUndo) await runCli(bench, url, CONFIG, []);
    // The events of these people are not among those that the other policy has saved.
    const keys = Array.from({ length: people }, (_, index) => String(1 + 2 * index));
    const run = await runCli(bench, url, CONFIG, keys, "erase");
    const { receipts }: ReceiptsReport = JSON.parse(run.stdout);
    const rows = sum(receipts.flatMap(({ tables }) => tables).map((each) => each.deleted + each.changed));
    if (rows !== 1_001 * people) throw new Error(`The erasure reached ${rows} rows.`);
    return run;
  }

  const rows: string[][] = [];
  await withTemplate(bench, SCHEMA, async (onCopy) => {
    for (const [withUndo, people] of [
      [false, 1],
      [true, 1],
      [true, PEOPLE],
    ] as const) {
      const runs: CliRun[] = [];
      for (let round = 0; round < (people > 1 ? 1 : bench.rounds); round++)
        runs.push(await onCopy(({ url }) => timed(url, withUndo, people)));
      rows.push([
        `${people}`,
        withUndo ? `${ROWS / 10}` : "0",
        inSeconds(medianSeconds(runs)),
        inMegabytes(runs),
      ]);
    }
  });
  printTable(["People", "Rows in undo records", `To erase them from tables of ${ROWS}`, "Peak memory"], rows);
}

export async function search(bench: Bench): Promise<void> {
  const [baselines, runs]: [number[], CliRun[]] = [[], []];
  await withTemplate(bench, SCHEMA, (onCopy) =>
    onCopy(async ({ url }) => {
      for (let round = 0; round < bench.rounds; round++) {
        const line = '"$0" --data-only "$1" | grep -ci 777777@example.com';
        baselines.push(
          await seconds(() => execute("sh", ["-c", line, join(bench.server.bin, "pg_dump"), url])),
        );
        runs.push(
          await runCli(bench, url, CONFIG, ["--policy", "erasure", "--key", "777777", "--search"], "plan"),
        );
      }
    }),
  );
  printTable(["pg_dump and grep", "plan --search", "Ratio", "Peak memory"], [compared(baselines, runs)]);
}
