# A personal reader that mirrors an upstream service. Every limit is read from system_config
# when the work is done, so changing one needs no deployment.
version: 1
schedule: { cron: "0 3 * * *", timezone: America/New_York }

x-pace: &pace
  pause: 100ms
  batchSize:
    query: select value from system_config where key = 'max_ids_per_delete_operation'
    default: 200

policies:
  read-articles:
    table: articles
    where: is_read
    age: published_at
    enabled:
      query: select value from system_config where key = 'cleanup_read_articles_enabled'
      default: true
    expire:
      after:
        query: select value from system_config where key = 'read_articles_retention_days'
        unit: days
        default: 90
    keep:
      - where: is_starred
    pace:
      <<: *pace
      rowsPerRun:
        query: select value from system_config where key = 'max_articles_per_cleanup_batch'
        default: 1000
    actions:
      # The tombstone stops import.sql from bringing the article back.
      - copy:
          into: deleted_articles
          columns: { upstream_id: upstream_id, was_read: is_read, feed_id: feed_id, deleted_at: now() }
          # Two users may read the same upstream article, and one tombstone serves both.
          onConflict: ignore
        if:
          query: select value from system_config where key = 'deletion_tracking_enabled'
          default: true
      - delete

  tombstones:
    table: deleted_articles
    age: deleted_at
    expire:
      after:
        query: select value from system_config where key = 'deletion_tracking_retention_days'
        unit: days
        default: 90
    pace: *pace
    actions: [delete]

  unlisted-feeds:
    table: feeds
    groupBy: user_id
    tenant: select feeds.user_id
    # A feed's articles go with it and leave no tombstone, since upstream no longer sends them.
    overrides: [read-articles]
    keep:
      - related: upstream_feeds
        join: { user_id: user_id, upstream_id: upstream_id }
      # Deleting a feed cascades to its articles, and a starred one never goes.
      - related: articles
        where: is_starred
    # An upstream outage looks like a user who has dropped most of their feeds.
    guard:
      per: group
      maxShare:
        query: select value from system_config where key = 'feed_deletion_safety_threshold'
        default: 0.5
    pace: *pace
    actions: [delete]

  parsed-content:
    table: articles
    where: is_read
    age: parsed_at
    expire: { after: 30 days }
    keep:
      - where: is_starred
    pace: *pace
    actions:
      - set: { full_content: null, parsed_at: null, has_full_content: false }
