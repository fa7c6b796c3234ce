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

const SCOPES = [
  { name: "One feed", flag: "--group", column: "feed_id", value: id("feed", "1"), limit: "5 s" },
  { name: "One user's 40 feeds", flag: "--tenant", column: "user_id", value: id("user", "2"), limit: "30 s" },
];

/** The newest 100 unread articles of a feed are all under 30 days old, so their number alone decides. */
const expiredIn = (scope: string): string => `
  select sum(unread - 100) as expired from (
    select count(*) as unread from articles join feeds on feeds.id = feed_id
    where ${scope}
      and not exists (select from user_articles where article_id = articles.id and (is_read or is_starred))
    group by feed_id) as each_feed`;

/** The team-reader example's own limits, on a million articles: 5 s after a sync, 30 s for one user. */
export async function reader(bench: Bench): Promise<void> {
  const scopes = SCOPES.map((scope) => ({ ...scope, rows: 0, times: [] as number[] }));
  await withTemplate(bench, readFileSync(example("schema.sql"), "utf8") + DATA, async (onCopy) => {
    for (let round = 0; round < bench.rounds; round++) {
      await onCopy(async ({ url, sql }) => {
        const ask = async (query: string): Promise<string> => (await sql.unsafe(query).values())[0]?.[0];
        const count = async (): Promise<number> => Number(await ask("select count(*) from articles"));
        for (const scope of scopes) {
          const [value, before] = [await ask(`select ${scope.value}`), await count()];
          scope.rows = Number(await ask(expiredIn(`${scope.column} = ${scope.value}`)));
          scope.times.push(
            (await runCli(bench, url, example("retention.yaml"), [scope.flag, value])).seconds,
          );
          const gone = before - (await count());
          if (gone !== scope.rows)
            throw new Error(`${scope.name}: ${gone} articles went, not ${scope.rows}.`);
        }
      });
    }
  });
  printTable(
    ["Scope, of 1,000,000 articles", "Rows", "pg-retention", "Limit"],
    scopes.map(({ name, rows, times, limit }) => [
      name,
      rows.toLocaleString("en"),
      inSeconds(median(times)),
      limit,
    ]),
  );
}
