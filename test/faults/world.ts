// An application with one policy for each way that the engine works. Every row that it ever commits is also
// written to the schema `ever`, in the same statement, so that what should be left can be told afterwards.

import { archived, download } from "../archive/duckdb.ts";

export const SCHEMA = `
  create table sessions (id int primary key, expires_at timestamptz not null, filler char(400) default '');
  create table articles (id int primary key, published_at timestamptz not null, filler char(400) default '');
  create index on articles (published_at);
  create table stars (article_id int primary key references articles on delete cascade, starred boolean not null);
  create table tombstones (article_id int not null);
  create table drafts (id int primary key, expires_at timestamptz not null);
  create table pins (draft_id int primary key references drafts on delete cascade, pinned boolean not null);
  create table items (id int primary key, feed int not null, created_at timestamptz not null);
  create table events (id int primary key, collection text, expires_at timestamptz not null);
  create table photos (event_id int not null references events, deleted_at timestamptz);
  create table uploads (id int primary key, object_key text not null, expires_at timestamptz not null);
  create table accounts (id int primary key, expires_at timestamptz not null);
  create table profiles (id int primary key, account_id int not null references accounts on delete cascade);
  create table teams (id int primary key, expires_at timestamptz not null);
  create table folders (id int primary key, team_id int not null references teams);
  create table files (id int primary key, folder_id int not null references folders, pinned boolean not null);

  create table readings (id int, day date not null, pinned boolean not null) partition by range (day);
  create table hits (id int primary key, page int not null, expires_at timestamptz not null);
create table daily (page int primary key, views bigint not null);
create table members (id int primary key, expires_at timestamptz not null);
create table tickets (id int primary key, expires_at timestamptz not null);
create table media (id int primary key, object_key text);

create schema ever;
  create table ever.readings (like readings);
  create table ever.teams (like teams);
  create table ever.kept_files (id int);
  create table ever.accounts (like accounts);
  create table ever.sessions (like sessions);
  create table ever.articles (like articles);
  create table ever.drafts (like drafts);
  create table ever.items (like items);
  create table ever.uploads (like uploads);
  create table ever.kept_articles (id int);
  create table ever.kept_drafts (id int);`;

const NEWEST = 4;

/** The name of each handler's function. */
export const handlers = { search: "unindex", mail: "mail", destroy: "destroy" };
export const variables = { UPLOADS: "uploads" };

export const policies = (articleDays: number) => ({
  version: 1,
  rekognition: { callsPerSecond: 500 },
  tables: {
    media: { resources: [{ deleteObjects: { bucket: "media", key: "object_key" } }] },
    profiles: { resources: [{ call: { handler: "search", batchSize: 12 } }] },
    files: { keep: [{ where: "pinned" }], resources: [{ deleteObjects: { bucket: "files", key: "id" } }] },
  },
  policies: {
    hits: {
      table: "hits",
      expire: { at: "expires_at" },
      pace: { batchSize: 20 },
      actions: [{ rollup: { into: "daily", by: { page: "page" }, count: "views" } }, "delete"],
    },
    members: {
      table: "members",
      expire: { at: "expires_at" },
      notice: { call: "mail", before: "1 ms" },
      actions: ["delete"],
    },
    tickets: {
      table: "tickets",
      expire: { at: "expires_at" },
      actions: [{ handOff: { handler: "destroy", again: "1 ms" } }],
    },
    strays: {
      orphans: { bucket: "media", prefix: "m/" },
      expire: { after: "1 ms" },
      guard: false,
      actions: ["delete"],
    },
    teams: {
      table: "teams",
      expire: { at: "expires_at" },
      pace: { batchSize: 5 },
      undo: "1 day",
      actions: [{ delete: { with: "all", gradually: true } }],
    },
    readings: {
      table: "readings",
      age: "day",
      expire: { after: "30 days" },
      keep: [{ where: "pinned" }],
      undo: "1 day",
      actions: [{ delete: { partitions: "drop" } }],
    },
    accounts: { table: "accounts", expire: { at: "expires_at" }, actions: ["delete"] },
    sessions: {
      table: "sessions",
      expire: { at: "expires_at" },
      actions: [{ archive: { to: "s3://vault/db/" } }, "delete"],
    },
    articles: {
      table: "articles",
      age: "published_at",
      expire: { after: `${articleDays} days` },
      keep: [{ related: "stars", where: "starred" }],
      guard: { maxShare: "90%" },
      pace: { batchSize: 35 },
      undo: "1 day",
      actions: [
        { copy: { into: "tombstones", columns: { article_id: "id" } } },
        { archive: { to: "s3://vault/db/" } },
        "delete",
      ],
    },
    drafts: {
      table: "drafts",
      expire: { at: "expires_at" },
      keep: [{ related: "pins", where: "pinned" }],
      pace: { batchSize: 50 },
      actions: ["delete"],
    },
    items: {
      table: "items",
      age: "created_at",
      groupBy: "feed",
      expire: { beyondNewest: NEWEST },
      pace: { batchSize: 25, pause: "1ms" },
      actions: ["delete"],
    },
    events: {
      table: "events",
      expire: { at: "expires_at" },
      actions: [
        { set: { deleted_at: "now()" }, related: "photos" },
        { deleteCollection: { id: "collection", prefix: "event-" } },
        { set: { collection: null } },
      ],
    },
    uploads: {
      table: "uploads",
      expire: { at: "expires_at" },
      pace: { batchSize: 8 },
      actions: [{ deleteObjects: { bucket: `\${UPLOADS}`, key: "object_key", versions: "all" } }, "delete"],
    },
  },
});

export async function populate({ sql, aws }, seed: number) {
  const either = "now() + case when random() < 0.6 then -1 else 1 end * interval '1 day'";
  await sql.unsafe(`
    select setseed(${seed % 1e6} / 1e6);
    do $$ declare each regclass; begin
      for each in select oid from pg_class where relkind = 'r' and relname ~ '^(readings|aside)_' loop
        execute format('drop table %s', each);
      end loop;
      for n in 0..3 loop
        execute format('create table readings_%s partition of readings for values from (%L) to (%L)',
          n, current_date - 40 * n - 20, current_date - 40 * n + 20);
      end loop;
    end $$;
    truncate ever.readings, ever.teams, ever.kept_files, ever.accounts, ever.sessions, ever.articles, ever.drafts, ever.items, ever.uploads, ever.kept_articles, ever.kept_drafts;
    insert into sessions select id, ${either} from generate_series(1, 200) id;
    insert into articles
      select id, now() - (array[5, 45, 90])[1 + floor(random() * 3)] * interval '1 day' from generate_series(1, 150) id;
    insert into stars select id, random() < 0.3 from articles where random() < 0.5;
    insert into drafts select id, ${either} from generate_series(1, 200) id;
    insert into pins select id, random() < 0.1 from drafts where random() < 0.8;
    insert into items select id, random() * 4, now() - random() * interval '1 year' from generate_series(1, 60) id;
    insert into events select id, 'event-' || id, ${either} from generate_series(1, 4) id;
    insert into photos select id from events, generate_series(1, 3);
    insert into uploads select id, 'file-' || floor(random() * 20), ${either} from generate_series(1, 24) id;
    insert into accounts select id, ${either} from generate_series(1, 12) id;
    insert into profiles select id, 1 + id % 12 from generate_series(1, 24) id;
    insert into teams select id, now() + sign(id - 3.5) * interval '1 day' from generate_series(1, 4) id;
    insert into folders select id, 1 + id / 2 from generate_series(0, 7) id;
    insert into files select id, id / 10 * 2 + (id % 10 > 7)::int, id = 29 from generate_series(0, 39) id;

    insert into readings select id, current_date - 40 * (id % 4), id = 1 from generate_series(1, 20) id;
    insert into hits select id, id % 3, now() + sign(id - 50.5) * interval '1 day' from generate_series(1, 60) id;
    insert into members select id, now() + sign(id - 3.5) * interval '1 day' from generate_series(1, 5) id;
    insert into tickets select id, now() + sign(id - 3.5) * interval '1 day' from generate_series(1, 5) id;
    insert into media select id, 'm/' || id from generate_series(1, 5) id;
    insert into ever.readings table readings;
    insert into ever.teams table teams;
    insert into ever.kept_files select id from files where id >= 20;
    insert into ever.accounts table accounts;
    insert into ever.sessions table sessions;
    insert into ever.articles table articles;
    insert into ever.drafts table drafts;
    insert into ever.items table items;
    insert into ever.uploads table uploads;
    insert into ever.kept_articles select article_id from stars where starred;
    insert into ever.kept_drafts select draft_id from pins where pinned;
    ${seed % 2 ? "analyze sessions, articles, stars, drafts, pins, items, events, photos, uploads" : ""}`);

  for (const { collection } of await sql`table events`) aws.rekognition.createCollection(collection);
  const bucket = aws.s3.createBucket("uploads", { versioned: true });
  for (const { object_key } of await sql`table uploads`) bucket.put(object_key);
  aws.s3.createBucket("files").put(...(await sql`select id::text from files`.values()).flat());
  aws.s3.createBucket("vault");
  Object.assign(aws.s3.createBucket("media"), { clock: new Date(2020, 0) }).put(
    ...[1, 2, 3, 4, 5, 6, 7].map((id) => `m/${id}`),
  );
  const mails = aws.s3.createBucket("mails");
  aws.lambda.functions.set(handlers.mail, async ({ rows }) => {
    mails.put(rows[0].id);
    return { failed: false };
  });
  aws.lambda.functions.set(handlers.destroy, ({ rows }) =>
    sql`delete from tickets where id = any(${rows.map(({ id }) => id)}::int[])`.then(
      () => ({ failed: false }),
      () => ({ failed: true }),
    ),
  );
  const index = aws.s3.createBucket("index");
  for (const { id } of await sql`table profiles`) index.put(`${id}`);
  aws.lambda.functions.set(handlers.search, async ({ rows }) => {
    for (const { id } of rows) index.delete(id);
    return { failed: false };
  });
}

/** In the tables that only shrink. */
export async function rowsLeft({ sql }): Promise<number> {
  const [{ count }] = await sql`
    select count(*)::int from (
      select from sessions union all select from articles union all select from drafts union all select from uploads
    ) as all_rows`;
  return count;
}

/** What the application does meanwhile, given a fresh id and a source of numbers. */
export const WRITES = [
  (sql, _id, random) => sql`
    with pin as (update readings set pinned = true where id = ${random.below(200)} returning id)
    update ever.readings set pinned = true where id in (table pin)`,
  // Seldom, and only in the first team, or no family would ever be taken apart.
  (sql, _id, random) => sql`
    with pin as (update files set pinned = true where id = ${random.below(150)} and id < 10 returning id)
    insert into ever.kept_files table pin`,
  (sql, _id, random) => sql`
    with star as (
      insert into stars values (${random.below(150) + 1}, true)
      on conflict (article_id) do update set starred = true returning article_id
    )
    insert into ever.kept_articles table star`,
  (sql, _id, random) => sql`
    with pin as (
      insert into pins values (${random.below(200) + 1}, true)
      on conflict (draft_id) do update set pinned = true returning draft_id
    )
    insert into ever.kept_drafts table pin`,
  (sql, _id, random) => sql`
    with renewed as (
      update sessions set expires_at = now() + interval '1 day' where id = ${random.below(200) + 1} returning *
    )
    update ever.sessions set expires_at = renewed.expires_at from renewed where renewed.id = sessions.id`,
  (sql, id, random) => sql`
    with item as (insert into items values (${id}, ${random.below(5)}, now()) returning *)
    insert into ever.items table item`,
];

/** Single writes seldom meet a batch. This one reaches into all of them, and stays uncommitted for a moment. */
export const protectMany = ({ sql }, remainder: number) => sql`
  with starred as (update stars set starred = true where article_id % 40 = ${remainder} returning article_id),
    pinned as (update pins set pinned = true where draft_id % 40 = ${remainder} returning draft_id),
    articles as (insert into ever.kept_articles table starred returning id),
    drafts as (insert into ever.kept_drafts table pinned returning id)
  select count(*), pg_sleep(0.04) from (table articles union all table drafts) as kept`;

/** Each thing that is wrong, with the rows that it is wrong for. */
export async function violations({ sql, aws }, articleDays: number) {
  const expired = (table) => `(${table}.published_at < now() - interval '${articleDays} days')`;
  const gone = (table) => `(select id from ever.${table} except select id from ${table})`;
  const newest = `(select id from (select id, rank() over (partition by feed order by created_at desc, id desc)
                                   from ever.items) ranked where rank <= ${NEWEST})`;
  const acted = `
    select 'sessions', count(*) from ${gone("sessions")} g union all
    select 'articles', count(*) from ${gone("articles")} g union all
    select 'drafts', count(*) from ${gone("drafts")} g union all
    select 'readings', count(*) from ${gone("readings")} g union all
    select 'items', count(*) from ${gone("items")} g union all
    select 'teams', count(*) from ${gone("teams")} g union all
    select 'accounts', count(*) from ${gone("accounts")} g union all
    select 'uploads', count(*) from ${gone("uploads")} g union all
    select 'events', count(*) from events where collection is null`;
  const miscounted = (table) => `
    select policy, actual, counted from (${acted}) acted (policy, actual),
      lateral (select coalesce(sum(rows), 0) from retention.${table} t where t.policy = acted.policy) c (counted)
    where counted <> actual`;

  const queries = {
    "a live session is lost": `select id from ever.sessions where expires_at > now() and id in ${gone("sessions")}`,
    "an expired session is left": "select id from sessions where expires_at < now()",
    "a kept article is lost": `select id from ever.kept_articles where id in ${gone("articles")}`,
    "a young article is lost": `
      select id from ever.articles where published_at > now() - interval '30 days' and id in ${gone("articles")}`,
    "an expired article is left": `
      select id from articles where ${expired("articles")} and id not in (select article_id from stars where starred)`,
    "an article went without a tombstone": `${gone("articles")} except table tombstones`,
    "a tombstone is spurious or double": `table tombstones except all ${gone("articles")}`,
    "a kept draft is lost": `
      select id from ever.drafts where (expires_at > now() or id in (table ever.kept_drafts)) and id in ${gone("drafts")}`,
    "an expired draft is left":
      "select id from drafts where expires_at < now() and id not in (select draft_id from pins where pinned)",
    "one of the newest items is lost": `${newest} except select id from items`,
    "an item beyond the newest is left": `select id from items except ${newest}`,
    "an expired event is unfinished": `
      select id from events join photos on event_id = id
      where expires_at < now() and (collection is not null or deleted_at is null)`,
    "a live event lost its collection id":
      "select id from events where expires_at > now() and collection is null",
    "a live upload is lost": `select id from ever.uploads where expires_at > now() and id in ${gone("uploads")}`,
    "an expired upload is left": "select id from uploads where expires_at < now()",
    "a kept reading is lost": `
      select id from ever.readings where (pinned or day > current_date - 30) and id in ${gone("readings")}`,
    "an expired reading is left": "select id from readings where day < current_date - 30 and not pinned",
    "a partition is neither attached, nor set aside on record": `
      select relname from pg_class where relkind = 'r' and relname ~ '^(readings|aside)_' and not relispartition
      except select 'aside_' || id from retention.set_aside`,
    "a kept file is lost": "table ever.kept_files except select id from files",
    "an expired team is left": `
      select id from teams where expires_at < now()
      except select team_id from folders join files on folder_id = folders.id where pinned`,
    "a live account is lost": `select id from ever.accounts where expires_at > now() and id in ${gone("accounts")}`,
    "an expired account is left": "select id from accounts where expires_at < now()",
    "an expired hit is left": "select id from hits where expires_at < now()",
    "the totals of the hits are not exact":
      "select where (select count(*) from hits) + (select coalesce(sum(views), 0) from daily) <> 60",
    "an expired ticket is left": "select id from tickets where expires_at < now()",
    "a live member or ticket is lost":
      "select generate_series(4, 5) except (select id from members intersect select id from tickets)",
    "the history is not exact": `select policy from (${acted}) acted (policy, actual) where actual <> (
      select coalesce(sum(deleted + changed), 0) from retention.daily_totals t where t.policy = acted.policy and table_name = 'public.' || t.policy)`,
    "the log's total is not exact": miscounted("cleanup_log"),
    "the runs' total is not exact": miscounted("run_policies"),
  };
  const found = {};
  for (const [name, query] of Object.entries(queries)) found[name] = [...(await sql.unsafe(query).values())];

  const named = async (query) => (await query.values()).flat();
  const collections = await named(sql`select collection from events where collection is not null`);
  const keys = await named(sql`select object_key from uploads`);
  const bucket = aws.s3.buckets.get("uploads");
  found["a live event's collection is deleted"] = without(collections, [
    ...aws.rekognition.collections.keys(),
  ]);
  found["a collection is orphaned"] = without([...aws.rekognition.collections.keys()], collections);
  found["a live upload's object is deleted"] = without(keys, bucket.keys());
  found["an object is orphaned"] = without(
    bucket.versions().map(({ key }) => key),
    keys,
  );
  const stored = aws.s3.buckets.get("files").keys();
  // A file that is pinned between a call and the retry of its batch has lost its object, as the manual says.
  found["a kept file's object is deleted"] = without(
    await named(sql`select id::text from files where id >= 20`),
    stored,
  );
  found["a file went without its object"] = without(
    stored,
    await named(
      sql`select id::text from files union select name from retention.marks where kind = 'resource'`,
    ),
  );
  const told = aws.s3.buckets.get("mails").keys();
  found["an expired member is not told"] = without(["1", "2", "3"], told);
  found["a live member is told"] = without(told, ["1", "2", "3"]);
  found["a named object went as an orphan"] = without(
    await named(sql`select object_key from media`),
    aws.s3.buckets.get("media").keys(),
  );
  const [profiles, indexed] = [
    await named(sql`select id::text from profiles`),
    aws.s3.buckets.get("index").keys(),
  ];
  found["a live profile's handler was called"] = without(profiles, indexed);
  found["a profile went without its handler"] = without(indexed, profiles);
  const vault = `${download(aws.s3.buckets.get("vault"))}/db`;
  for (const table of ["sessions", "articles"]) {
    const [went, kept] = [await named(sql.unsafe(gone(table))), await archived(vault, `public.${table}`)];
    found[`one of the ${table} is missing from the archive`] = without(went, kept);
    found[`one of the ${table} is in the archive twice, or never went`] = kept.filter(
      (id, at) => id === kept[at - 1] || !went.includes(id),
    );
  }

  return Object.fromEntries(Object.entries(found).filter(([, rows]) => rows.length > 0));
}

const without = (items, others) => items.filter((item) => !others.includes(item));
