import type { RetentionConfig } from "../lib/index.ts";

export interface Workload {
  name: string;
  /** Fills a template database. It is vacuumed and analysed afterwards. */
  schema: string;
  table: string;
  policy: RetentionConfig["policies"][string];
  /** The ids of the rows that must go, for the baselines. */
  expired: string;
  /** The one statement to beat. */
  raw: string;
  /** Runs without `--approve`. */
  guarded?: boolean;
  /** Another tool's way: what sets it up, and the statement that is timed. It need not leave the same rows. */
  rival?: { name: string; setUp: string; statement: string };
  /** The hand-written loops have no counterpart to it. */
  hasNoLoop?: boolean;
}

/** A hash scatters the expired rows over all pages, and gives the same rows each time. */
const oneIn = (count: number): string => `abs(hashint4(n)) % ${count} = 0`;
const dated = (isOld: string): string =>
  `now() - case when ${isOld} then interval '40 days' else interval '0' end - (n % 20000) * interval '1 minute'`;
const OLD = "created_at < now() - interval '30 days'";

function events(name: string, rows: number, isOld: string): Workload {
  return {
    name,
    schema: `
      create table events (id uuid not null, created_at timestamptz not null, payload text);
      insert into events select md5(n::text)::uuid, ${dated(isOld)}, repeat(md5(n::text), 2)
      from generate_series(1, ${rows}) n;
      alter table events add primary key (id);
      create index on events (created_at);`,
    table: "events",
    policy: { table: "events", age: "created_at", expire: { after: "30 days" }, actions: ["delete"] },
    expired: `select id from events where ${OLD}`,
    raw: `delete from events where ${OLD}`,
  };
}

const UNSTARRED = `${OLD} and not exists (select from marks where article_id = articles.id and starred)`;

const protectedByChildren: Workload = {
  name: "protected",
  schema: `
    create table articles (id bigint primary key, created_at timestamptz not null, body text);
    insert into articles select n, ${dated(oneIn(2))}, repeat(md5(n::text), 2) from generate_series(1, 600000) n;
    create index on articles (created_at);
    create table marks (article_id bigint not null, user_id int not null, starred boolean not null);
    insert into marks select n, n % 1000, n % 30 = 0 from generate_series(3, 600000, 3) n;
    alter table marks add primary key (article_id, user_id),
      add foreign key (article_id) references articles on delete cascade;`,
  table: "articles",
  policy: {
    table: "articles",
    age: "created_at",
    expire: { after: "30 days" },
    keep: [{ related: "marks", where: "starred" }],
    actions: ["delete"],
  },
  expired: `select id from articles where ${UNSTARRED}`,
  raw: `delete from articles where ${UNSTARRED}`,
};

const BEYOND_NEWEST = `
  select id from (
    select articles.id, coalesce(articles_per_feed, 100) as kept,
      row_number() over (partition by feed_id order by created_at desc, articles.id desc) as place
    from articles join feeds on feeds.id = feed_id left join settings using (user_id)
  ) ranked where place > kept`;

const newest: Workload = {
  name: "newest",
  schema: `
    create table feeds (id int primary key, user_id int not null);
    insert into feeds select n, n % 400 from generate_series(0, 1999) n;
    create table settings (user_id int primary key, articles_per_feed int);
    insert into settings select n, 100 from generate_series(0, 399, 2) n;
    create table articles (id bigint primary key, feed_id int not null, created_at timestamptz not null, body text);
    insert into articles select n, n % 2000, now() - (1000000 - n) * interval '1 second', repeat(md5(n::text), 2)
    from generate_series(1, 1000000) n;
    create index on articles (feed_id, created_at);`,
  table: "articles",
  policy: {
    table: "articles",
    age: "created_at",
    groupBy: "feed_id",
    expire: {
      beyondNewest: {
        query:
          "select articles_per_feed from feeds join settings using (user_id) where feeds.id = articles.feed_id",
        default: 100,
      },
    },
    actions: ["delete"],
  },
  expired: BEYOND_NEWEST,
  raw: `delete from articles where id in (${BEYOND_NEWEST})`,
};

/** A partition for each of 60 days, so that the cutoff falls in one of them. */
const partitions: Workload = {
  name: "partitions",
  schema: `
    create table events (id uuid not null, created_at timestamptz not null, payload text) partition by range (created_at);
    do $$ declare day date; begin
      for day in select generate_series(current_date - 60, current_date, '1 day') loop
        execute format('create table events_p%s partition of events for values from (%L) to (%L)',
          to_char(day, 'YYYY_MM_DD'), day, day + 1);
      end loop;
    end $$;
    insert into events select md5(n::text)::uuid, current_date - 60 + n * interval '60 days' / 4000001, repeat(md5(n::text), 2)
    from generate_series(1, 4000000) n;
    delete from events where created_at between now() - interval '30 days' and now() - interval '29 days 23 hours';
    alter table events add primary key (id, created_at);
    create index on events (created_at);`,
  table: "events",
  policy: {
    table: "events",
    age: "created_at",
    expire: { after: "30 days" },
    actions: [{ delete: { partitions: "drop" } }],
  },
  expired: `select id from events where ${OLD}`,
  raw: `delete from events where ${OLD}`,
  hasNoLoop: true,
  rival: {
    name: "pg_partman",
    setUp: `create schema partman; create extension pg_partman schema partman;
      create table partman.template (like events);
      insert into partman.part_config (parent_table, control, partition_type, partition_interval, datetime_string, template_table)
      values ('public.events', 'created_at', 'native', '1 day', 'YYYY_MM_DD', 'partman.template')`,
    statement: "select partman.drop_partition_time('public.events', '30 days', p_keep_table => false)",
  },
};

/** Tenants with projects with tasks. All but the last tenant have expired. */
function family(
  name: string,
  tenants: number,
  projects: number,
  more: Partial<Workload["policy"]>,
): Workload {
  const expired = `select id from tenants where ${OLD}`;
  return {
    name,
    schema: `
      create table tenants (id int primary key, created_at timestamptz not null);
      insert into tenants select n, ${dated(`n <= ${tenants}`)} from generate_series(1, ${tenants + 1}) n;
      create table projects (id int primary key, tenant_id int not null, title text);
      insert into projects select n, 1 + (n - 1) / ${projects}, md5(n::text) from generate_series(1, ${(tenants + 1) * projects}) n;
      create table tasks (id int primary key, project_id int not null, title text);
      insert into tasks select n, 1 + (n - 1) / 99, md5(n::text) from generate_series(1, ${99 * (tenants + 1) * projects}) n;
      create index on projects (tenant_id);
      create index on tasks (project_id);
      alter table projects add foreign key (tenant_id) references tenants;
      alter table tasks add foreign key (project_id) references projects;`,
    table: "tasks",
    policy: {
      table: "tenants",
      age: "created_at",
      expire: { after: "30 days" },
      actions: [{ delete: { with: ["projects", "tasks"] } }],
      ...more,
    },
    expired,
    raw: `delete from tasks using projects where project_id = projects.id and tenant_id in (${expired});
      delete from projects where tenant_id in (${expired});
      delete from tenants where ${OLD}`,
    hasNoLoop: true,
  };
}

const datedByChild: Workload = {
  name: "dated-by-child",
  schema: `
    create table threads (id bigint primary key, title text);
    insert into threads select n, md5(n::text) from generate_series(1, 1000000) n;
    create table posts (thread_id bigint not null, created_at timestamptz not null);
    insert into posts select n, ${dated(`${oneIn(2)} or reply = 1`)} from generate_series(1, 1000000) n, generate_series(1, 2) reply;
    create index on posts (thread_id, created_at);
    alter table posts add foreign key (thread_id) references threads on delete cascade;`,
  table: "threads",
  policy: {
    table: "threads",
    age: { related: "posts", column: "created_at" },
    expire: { after: "30 days" },
    actions: ["delete"],
  },
  expired: "",
  raw: "delete from threads where (select max(created_at) from posts where thread_id = threads.id) < now() - interval '30 days'",
  hasNoLoop: true,
};

const ROLLED = events("rollup", 2_000_000, oneIn(2));
const rollup: Workload = {
  ...ROLLED,
  schema: `${ROLLED.schema} create table daily (day date primary key, events bigint, bytes bigint);`,
  policy: {
    ...ROLLED.policy,
    actions: [
      {
        rollup: {
          into: "daily",
          by: { day: "created_at::date" },
          count: "events",
          sum: { bytes: "length(payload)" },
        },
      },
      "delete",
    ],
  },
  raw: `with gone as (${ROLLED.raw} returning *)
    insert into daily select created_at::date, count(*), sum(length(payload)) from gone group by 1
    on conflict (day) do update set events = daily.events + excluded.events, bytes = daily.bytes + excluded.bytes`,
  hasNoLoop: true,
};

const withUndo = (workload: Workload): Workload => ({
  ...workload,
  policy: { ...workload.policy, undo: "7 days" },
  hasNoLoop: true,
});

export const backlog = events("backlog", 4_000_000, oneIn(2));
export const smallBacklog = events("small-backlog", 400_000, oneIn(2));

export const undoable = withUndo(events("undo", 2_000_000, oneIn(2)));

export const WORKLOADS: Workload[] = [
  backlog,
  { ...events("ordered", 4_000_000, "n <= 2000000"), hasNoLoop: true },
  {
    ...backlog,
    name: "guarded",
    policy: { ...backlog.policy, guard: { maxShare: "60%" } },
    guarded: true,
    hasNoLoop: true,
  },
  smallBacklog,
  protectedByChildren,
  newest,
  { ...events("steady", 400_000, "n % 20 = 0"), guarded: true },
  { ...events("steady-large", 4_000_000, "n % 200 = 0"), guarded: true },
  undoable,
  datedByChild,
  rollup,
  partitions,
  family("family", 1, 10_000, {}),
  family("family-gradually", 1, 10_000, {
    actions: [{ delete: { with: ["projects", "tasks"], gradually: true } }],
  }),
  withUndo(family("family-undo", 1, 10_000, {})),
  withUndo(family("families-undo", 500, 20, {})),
];
