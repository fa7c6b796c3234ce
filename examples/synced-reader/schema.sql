create table feeds (
  id uuid primary key default gen_random_uuid(),
  user_id uuid not null,
  upstream_id text not null,
  unique (user_id, upstream_id)
);

-- Each sync refills this in one transaction.
create table upstream_feeds (
  user_id uuid not null,
  upstream_id text not null,
  primary key (user_id, upstream_id)
);

create table articles (
  id uuid primary key default gen_random_uuid(),
  feed_id uuid not null references feeds on delete cascade,
  upstream_id text not null unique,
  is_read boolean not null default false,
  is_starred boolean not null default false,
  published_at timestamptz,
  full_content text,
  has_full_content boolean not null default false,
  parsed_at timestamptz
);
create index on articles (feed_id);
create index on articles (published_at);
create index on articles (parsed_at);

create table deleted_articles (
  upstream_id text primary key,
  was_read boolean not null,
  feed_id uuid not null,
  deleted_at timestamptz not null default now()
);
create index on deleted_articles (deleted_at);

create table system_config (
  key text primary key,
  value jsonb not null
);
