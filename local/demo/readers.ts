import { exampleSql } from "../example.ts";
import { counted, fire, paragraph, type Scene, say, table } from "./story.ts";

export async function teamReader(scene: Scene): Promise<void> {
  const { sql, stack } = scene;
  await sql`create temporary table earlier as select id, feed_id from articles`;
  await sql`
    create temporary table touched as
    select article_id as id from user_articles where is_read or is_starred
    union select article_id from article_comments`;

  say("Each feed keeps its newest articles within its owner's limits, and whatever anyone has read, starred");
  say(`or commented on. The schedule fires, and the producer queues ${counted(await fire(scene), "job")}.`);
  await stack.poller.drain();

  await table(sql`
    select left(feeds.id::text, 8) as feed,
           case when not enable_auto_cleanup then 'cleanup off'
                when articles_per_feed is null then 'the defaults'
                else format('%s articles, %s days', articles_per_feed, unread_article_age_days)
           end as "owner's limits",
           count(earlier.id) as before, count(articles.id) as after,
           count(touched.id) as touched, count(touched.id) filter (where articles.id is not null) as "of those, kept"
    from feeds
    left join user_settings using (user_id)
    join earlier on earlier.feed_id = feeds.id
    left join articles on articles.id = earlier.id
    left join touched on touched.id = earlier.id
    group by 1, 2 order by 2 desc, before desc`);
}

export async function syncedReader(scene: Scene): Promise<void> {
  const { sql, stack } = scene;
  const showRun = () => table(sql`select policy, status, rows from retention.run_policies order by policy`);

  // Several policies want the same articles. Taking their jobs in turn gives the same counts every time.
  stack.poller.concurrency = 1;

  say("Old read articles go and leave tombstones, and feeds that upstream has dropped go too.");
  say(`There are ${await census(scene)}. The schedule fires.`);
  await fire(scene);
  await stack.poller.drain();
  await showRun();

  const [hold] = await sql`select run_id, matched, size from retention.budgets where held`;
  if (!hold) throw new Error("The guard should have held a user's feeds.");
  paragraph(
    `One user would lose ${hold.matched} of ${hold.size} feeds, which looks like an upstream outage, so`,
  );
  say("the guard holds those. A person looks, and approves the run.");
  await stack.producer.invoke({ command: "approve", runId: hold.run_id });
  await stack.poller.drain();
  await showRun();

  const { count } = await sql.unsafe(exampleSql("synced-reader", "import.sql"));
  paragraph(`Upstream still offers the deleted articles. The next import brings back ${count} of them.`);
  say(`There are now ${await census(scene)}.`);
}

async function census({ sql }: Scene): Promise<string> {
  const [row] = await sql`
    select (select count(*) from feeds) as feeds, (select count(*) from deleted_articles) as tombstones,
           count(*) as articles, count(*) filter (where is_starred) as starred
    from articles`;
  return `${row?.feeds} feeds, ${row?.articles} articles (${row?.starred} starred) and ${row?.tombstones} tombstones`;
}
