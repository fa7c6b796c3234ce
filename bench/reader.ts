import { readFileSync } from "node:fs";
import { type Bench, inSeconds, median, printTable, runCli, withTemplate } from "./harness.ts";

const example = (file: string): string =>
  new URL(`../examples/team-reader/${file}`, import.meta.url).pathname;
const id = (kind: string, number: string): string => `md5('${kind}' || (${number}))::uuid`;

/** 50 users with 40 feeds each, and 500 articles a feed from the last 50 days. One in ten is touched. */
const DATA = `
  insert into feeds (id, user_id) select ${id("feed", "n")}, ${id("user", "n % 50")} from generate_series(0, 1999) n;
  insert into articles (id, feed_id, published_at, created_at)
  select ${id("article", "n")}, ${id("feed", "n % 2000")}, at, at
  from generate_series(1, 1000000) n, lateral (select now() - (1000000 - n) * interval '4.32 seconds' as at) as dated;
  insert into user_articles (user_id, article_id, is_read, is_starred)
  select ${id("user", "n % 50")}, ${id("article", "n")}, n % 3 = 0, n % 5 = 0 from generate_series(1, 1000000, 11) n;`;

/** The team-reader example's own limits, on a million articles: 5 s after a sync, 30 s for one user. */
export async function reader(bench: Bench): Promise<void> {
  const scopes = [
    { name: "One feed", flag: "--group", value: id("feed", "1"), rows: 0, times: [] as number[] },
    { name: "One user's 40 feeds", flag: "--tenant", value: id("user", "2"), rows: 0, times: [] as number[] },
  ];
  await withTemplate(bench, readFileSync(example("schema.sql"), "utf8") + DATA, async (onCopy) => {
    for (let round = 0; round < bench.rounds; round++) {
      await onCopy(async ({ url, sql }) => {
        const count = async (): Promise<number> =>
          Number((await sql`select count(*) from articles`)[0]?.count);
        for (const scope of scopes) {
          const [[chosen], before] = [await sql.unsafe(`select ${scope.value} as value`), await count()];
          scope.times.push(
            (await runCli(bench, url, example("retention.yaml"), [scope.flag, chosen?.value])).seconds,
          );
          scope.rows = before - (await count());
        }
      });
    }
  });
  printTable(
    ["Scope, of 1,000,000 articles", "Rows", "pg-retention"],
    scopes.map(({ name, rows, times }) => [name, rows.toLocaleString("en"), inSeconds(median(times))]),
  );
}
