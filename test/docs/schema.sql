-- The tables that the manual's policies speak of, each with rows that expire and rows that stay.

create function ago(span interval) returns timestamptz language sql stable return now() - span;

create table settings (key text primary key, value jsonb not null);
insert into settings values ('notification_days', '14');

create table sessions (id text primary key, expires_at timestamptz);
insert into sessions values ('over', ago('1 hour')), ('live', ago('-1 hour')), ('endless', null);

create table audit_log (id text primary key, kind text not null, created_at timestamptz not null);
insert into audit_log
values ('old', 'login', ago('2 years')),
       ('recent', 'login', ago('2 days')),
       ('old security', 'security', ago('2 years')),
       ('ancient security', 'security', ago('8 years'));

create table documents (id text primary key, status text not null, updated_at timestamptz not null, deleted_at timestamptz);
create table revisions (id text primary key, document_id text not null references documents);
insert into documents
values ('stale draft', 'draft', ago('1 year'), null),
       ('fresh draft', 'draft', ago('1 day'), null),
       ('published', 'published', ago('1 year'), null),
       ('long in the trash', 'draft', ago('2 years'), ago('40 days'));
insert into revisions select id, id from documents;

create table accounts (id integer primary key, retention_days integer, on_legal_hold boolean not null default false);
insert into accounts values (1, null, false), (2, 30, false), (3, 1, true);

create table messages (id text primary key, account_id integer not null references accounts, sent_at timestamptz not null);
insert into messages
select format('%s: %s days', id, days), id, ago(days * interval '1 day')
from accounts, unnest(array[3, 20, 100, 400]) as days;

create table notifications (
  id text primary key,
  account_id integer not null references accounts,
  is_pinned boolean not null default false,
  created_at timestamptz not null
);
create table notification_archive (like notifications including all, archived_at timestamptz not null default now());
insert into notifications values ('old', 1, false, ago('1 year')), ('pinned', 1, true, ago('1 year')), ('new', 1, false, now());

create table customers (
  id integer primary key,
  name text not null,
  email text not null unique,
  phone text,
  created_at timestamptz not null,
  last_seen_at timestamptz,
  anonymised_at timestamptz
);
create table orders (id text primary key, customer_id integer not null references customers, status text not null, shipping_address text);
insert into customers
values (1, 'Gone', 'gone@example.com', '555-0101', ago('5 years'), null),
       (2, 'Active', 'active@example.com', '555-0102', ago('5 years'), ago('1 day')),
       (3, 'Waiting', 'waiting@example.com', '555-0103', ago('5 years'), ago('4 years'));
insert into orders values ('of 1', 1, 'shipped', 'A street'), ('of 2', 2, 'shipped', 'B street'), ('of 3', 3, 'open', 'C street');

create table tickets (id text primary key, account_id integer not null references accounts, closed_at timestamptz);
create table ticket_holds (ticket_id text not null references tickets on delete cascade, released_at timestamptz);
insert into tickets
values ('old', 1, ago('3 years')),
       ('open', 1, null),
       ('held', 1, ago('3 years')),
       ('released', 1, ago('3 years')),
       ('of a held account', 3, ago('3 years'));
insert into ticket_holds values ('held', null), ('released', ago('1 day'));

create table uploads (
  id text primary key,
  confirmed boolean not null,
  object_key text not null,
  thumbnail_key text,
  created_at timestamptz not null
);
insert into uploads
values ('abandoned', false, 'uploads/a', 'uploads/a.small', ago('3 days')),
       ('duplicate', false, 'uploads/b', null, ago('3 days')),
       ('confirmed', true, 'uploads/b', null, ago('3 days'));

create table exports (id integer primary key, expires_at timestamptz not null, purged_at timestamptz);
insert into exports values (1, ago('1 day')), (10, ago('-1 day'));

create table builds (
  id text primary key,
  project text not null,
  branch text not null,
  is_release boolean not null,
  finished_at timestamptz
);
insert into builds
select branch || ' ' || n, 'app', branch, n = 60, ago(n * gap)
from (values ('busy', interval '1 hour'), ('quiet', interval '100 days')) as branches (branch, gap), generate_series(1, 60) as n;

create table visitors (id text primary key, collection_id text not null, left_at timestamptz);
create table visitor_faces (visitor_id text not null references visitors on delete cascade, face_id uuid primary key);
insert into visitors values ('left', 'site-lobby', ago('60 days')), ('here', 'site-lobby', null);
insert into visitor_faces select id, md5(id)::uuid from visitors;

create table workspaces (id text primary key, closed_at timestamptz);
create table invoices (workspace_id text not null references workspaces, issued_at timestamptz not null);
create table projects (id text primary key, workspace_id text not null references workspaces);
create table attachments (id text primary key, project_id text not null references projects, object_key text not null);
insert into workspaces values ('closed', ago('60 days')), ('invoiced', ago('60 days')), ('open', null);
insert into invoices values ('closed', ago('8 years')), ('invoiced', ago('1 year'));
insert into projects select id, id from workspaces;
insert into attachments select id, id, 'attachments/' || id from projects;

create table posts (id integer primary key, removed_at timestamptz);
create table replies (id integer primary key, post_id integer not null references posts);
create table reactions (id text primary key, target_type text not null, target_id text not null);
insert into posts values (1, ago('60 days')), (2, null);
insert into replies values (1, 2), (2, 1);
insert into reactions
select format('to %s %s', lower(type), id), type, id from unnest(array['Post', 'Reply']) as type, generate_series(1, 2) as id;

create table photos (id text primary key, object_key text not null);
insert into photos values ('named', 'photos/named');

create table members (id text primary key, email text not null, created_at timestamptz not null);
create table logins (member_id text not null references members on delete cascade, created_at timestamptz not null);
insert into members select id, id || '@example.com', ago('5 years') from unnest(array['active', 'lapsed', 'never came']) as id;
insert into logins values ('active', ago('4 years')), ('active', ago('1 day')), ('lapsed', ago('3 years'));

create table organisations (id text primary key, cancelled_at timestamptz);
insert into organisations values ('cancelled', ago('1 year')), ('paying', null);

create table page_views (path text not null, seen_at timestamptz not null);
create table daily_views (day date, path text, views bigint not null, primary key (day, path));
insert into page_views values ('/', '2020-06-01 10:00Z'), ('/', '2020-06-01 11:00Z'), ('/', now());

create table tags (id text primary key, created_at timestamptz not null);
create table taggings (tag_id text not null references tags on delete cascade);
insert into tags values ('used', ago('1 year')), ('unused', ago('1 year')), ('new', now());
insert into taggings values ('used');

create table readings (taken_at timestamptz not null, disputed boolean not null) partition by range (taken_at);
create table readings_2020 partition of readings for values from ('2020-01-01') to ('2021-01-01');
create table readings_since partition of readings default;
insert into readings values ('2020-06-01', false), (now(), false);
