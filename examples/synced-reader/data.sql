-- Two users with four feeds each. Ids are hashes of names, such as md5('ann/1').
insert into feeds (id, user_id, upstream_id)
select md5(owner || '/' || n)::uuid, md5(owner)::uuid, owner || '/' || n
from unnest(array['ann', 'ben']) as owner, generate_series(1, 4) as n;

-- Upstream has dropped two of ann's feeds, one of which holds a starred article.
-- It lists only one of ben's, which looks like an outage.
insert into upstream_feeds (user_id, upstream_id)
select user_id, upstream_id from feeds where upstream_id in ('ann/1', 'ann/2', 'ben/1');

-- Fifty articles a feed, three days apart. Every fifth is unread, and three are starred.
insert into articles (feed_id, upstream_id, is_read, is_starred, published_at, full_content, has_full_content, parsed_at)
select id, upstream_id || '/' || n, n % 5 <> 0, n = 49 and upstream_id in ('ann/1', 'ann/3', 'ben/1'),
       moment, 'The full text of article ' || n, true, moment
from feeds, generate_series(1, 50) as n, lateral (select now() - (n * 3 - 1) * interval '1 day') as dated (moment);

-- Twenty tombstones, of which the older eleven have expired.
insert into deleted_articles (upstream_id, was_read, feed_id, deleted_at)
select 'ann/1/' || 50 + n, true, md5('ann/1')::uuid, now() - (n * 10 - 5) * interval '1 day'
from generate_series(1, 20) as n;

insert into system_config (key, value)
values ('cleanup_read_articles_enabled', 'true'),
       ('read_articles_retention_days', '90'),
       ('deletion_tracking_enabled', 'true'),
       ('deletion_tracking_retention_days', '90'),
       ('feed_deletion_safety_threshold', '0.5'),
       ('max_articles_per_cleanup_batch', '1000'),
       ('max_ids_per_delete_operation', '200');

analyze feeds, upstream_feeds, articles, deleted_articles, system_config;
