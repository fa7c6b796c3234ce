# A multi-user feed reader. Each feed keeps its newest articles, within limits that its owner
# chooses, and every article that anyone has read, starred or commented on.
version: 1

policies:
  unread-articles:
    table: articles
    # Without the fallback, undated articles would pile up for ever.
    age: [published_at, created_at]
    groupBy: feed_id
    tenant: select user_id from feeds where feeds.id = articles.feed_id
    enabled:
      query: >
        select s.enable_auto_cleanup from feeds f join user_settings s using (user_id)
        where f.id = articles.feed_id
      default: true
    expire:
      beyondNewest:
        query: >
          select s.articles_per_feed from feeds f join user_settings s using (user_id)
          where f.id = articles.feed_id
        default: 100
        min: 50
        max: 500
      after:
        query: >
          select s.unread_article_age_days from feeds f join user_settings s using (user_id)
          where f.id = articles.feed_id
        unit: days
        default: 30
        min: 7
        max: 90
    keep:
      - related: user_articles
        where: is_read or is_starred
      - related: article_comments
    pace: { batchSize: 500 }
    actions: [delete]
