create table feeds (
  id uuid primary key default gen_random_uuid(),
  user_id uuid not null
);
create index on feeds (user_id);

create table articles (
  id uuid primary key default gen_random_uuid(),
  feed_id uuid not null references feeds on delete cascade,
  published_at timestamptz,
  created_at timestamptz not null default now()
);
create index on articles (feed_id, coalesce(published_at, created_at));

create table user_articles (
  user_id uuid not null,
  article_id uuid not null references articles on delete cascade,
  is_read boolean not null default false,
  is_starred boolean not null default false,
  primary key (user_id, article_id)
);
create index on user_articles (article_id);

create table article_comments (
  id uuid primary key default gen_random_uuid(),
  article_id uuid not null references articles on delete cascade
);
create index on article_comments (article_id);

create table user_settings (
  user_id uuid not null unique,
  articles_per_feed integer,
  unread_article_age_days integer,
  enable_auto_cleanup boolean
);
