-- The application's import. Upstream still offers the fifty articles of every feed that it lists;
-- those with a tombstone are left out.
with offered as (
  select feeds.id as feed_id, upstream_id || '/' || n as upstream_id,
         now() - (n * 3 - 1) * interval '1 day' as published_at
  from feeds join upstream_feeds using (user_id, upstream_id), generate_series(1, 50) as n
)
insert into articles (feed_id, upstream_id, published_at)
select feed_id, upstream_id, published_at
from offered
where not exists (select from deleted_articles where deleted_articles.upstream_id = offered.upstream_id)
on conflict (upstream_id) do nothing;
