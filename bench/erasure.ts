import { writeFileSync } from "node:fs";
import { join } from "node:path";
import type { ReceiptsReport } from "../lib/core/receipts.ts";
import { type Bench, CLI, execute, inSeconds, median, printTable, seconds, withTemplate } from "./harness.ts";

/** Of each of the four tables below `users`. The person has a quarter of their 1,000 rows in each. */
const ROWS = Number(process.env.ERASURE_ROWS ?? 1_000_000);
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
  actions: [
    { delete: { with: "all" }, related: "posts" },
    { delete: {}, related: "events", join: { user_id: "id" } },
    { set: { address: null }, related: "orders" },
    { set: { email: null, erased_at: "now()" } },
  ],
};
/** A tenth of the events, none of them the person's, which the erasure must read through all the same. */
const expiry = { table: "events", where: "id % 10 = 5", undo: "7 days", actions: ["delete"] };

/** One person with 1,000 rows, by the whole command, start-up and first migration included. */
export async function erase(bench: Bench): Promise<void> {
  const config = join(bench.folder, "erasure.json");
  writeFileSync(config, JSON.stringify({ policies: { erasure, expiry } }));
  const cli = (url: string, ...words: string[]) =>
    execute(process.execPath, [CLI, ...words, "--config", config, "--database-url", url, "--json"]);

  async function timed(url: string, withUndo: boolean): Promise<number> {
    if (withUndo) await cli(url, "run");
    return seconds(async () => {
      const { receipts }: ReceiptsReport = JSON.parse((await cli(url, "erase", "1")).stdout);
      const rows = receipts
        .flatMap(({ tables }) => tables)
        .reduce((total, each) => total + each.deleted + each.changed, 0);
      if (rows !== 1_001) throw new Error(`The erasure reached ${rows} rows.`);
    });
  }

  const rows: string[][] = [];
  await withTemplate(bench, SCHEMA, async (onCopy) => {
    for (const withUndo of [false, true]) {
      const times: number[] = [];
      for (let round = 0; round < bench.rounds; round++)
        times.push(await onCopy(({ url }) => timed(url, withUndo)));
      rows.push([withUndo ? `${ROWS / 10}` : "0", inSeconds(median(times))]);
    }
  });
  printTable(["Rows in undo records", `To erase 1,000 rows from tables of ${ROWS}`], rows);
}
