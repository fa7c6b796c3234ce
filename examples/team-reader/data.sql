-- Three users with a busy and a quiet feed each. Ids are hashes of names, such as md5('ann/busy').
-- ann has the defaults, ben keeps 50 articles for 7 days, and cat has switched cleanup off.
insert into user_settings (user_id, articles_per_feed, unread_article_age_days, enable_auto_cleanup)
values (md5('ben')::uuid, 50, 7, true), (md5('cat')::uuid, null, null, false);

with sample as (
  select owner, owner || '/' || kind as feed, articles, gap
  from unnest(array['ann', 'ben', 'cat']) as owner,
       (values ('busy', 200, interval '30 minutes'), ('quiet', 60, interval '1 day')) as kinds (kind, articles, gap)
),
new_feeds as (
  insert into feeds (id, user_id) select md5(feed)::uuid, md5(owner)::uuid from sample
)
-- Article 1 is a feed's newest. Every tenth has no date of its own.
insert into articles (id, feed_id, published_at, created_at)
select md5(feed || '/' || n)::uuid, md5(feed)::uuid, case when n % 10 <> 0 then moment end, moment
from sample, generate_series(1, articles) as n, lateral (select now() - (n - 0.5) * gap) as dated (moment);

-- Old articles that stay: one read, one starred by somebody else, one commented on.
insert into user_articles (user_id, article_id, is_read, is_starred)
values (md5('ann')::uuid, md5('ann/busy/200')::uuid, true, false),
       (md5('cat')::uuid, md5('ann/quiet/60')::uuid, false, true);
insert into article_comments (article_id) values (md5('ben/quiet/60')::uuid);

-- One that goes: it was starred once, and is no longer.
insert into user_articles (user_id, article_id) values (md5('ben')::uuid, md5('ben/busy/200')::uuid);

analyze feeds, articles, user_articles, article_comments, user_settings;
