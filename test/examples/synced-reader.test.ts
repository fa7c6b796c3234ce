import { describe, expect, test } from "@jest/globals";
import { loadPolicyFile } from "../../lib/actions/index.ts";
import { approve, check } from "../../lib/index.ts";
import { batchesIn, exampleFile, failingDeletes, idOf, openExample } from "./support.ts";

/** One listed feed, `ann/1`, with no articles and an empty system_config. */
async function openReader() {
  const example = await openExample("synced-reader");
  const { sql, column } = example;
  const reader = {
    ...example,
    async addFeed(feed, { listed }) {
      const owner = idOf(feed.split("/")[0]);
      await sql`insert into feeds values (${idOf(feed)}, ${owner}, ${feed})`;
      if (listed) await sql`insert into upstream_feeds values (${owner}, ${feed})`;
    },
    add: (name, { feed = "ann/1", read = true, starred = false, days = 100, parsed = null } = {}) => sql`
      insert into articles
        (feed_id, upstream_id, is_read, is_starred, published_at, parsed_at, full_content, has_full_content)
      values (${idOf(feed)}, ${name}, ${read}, ${starred}, now() - make_interval(days => ${days}),
        now() - make_interval(days => ${parsed}), 'text', true)`,
    addExpired: (count) => sql`
      insert into articles (feed_id, upstream_id, is_read, published_at)
      select ${idOf("ann/1")}, n, true, now() - interval '1 year' + n * interval '1 minute'
      from generate_series(1, ${count}::int) as n`,
    addTombstone: (name, days) => sql`
      insert into deleted_articles values (${name}, true, ${idOf("ann/1")}, now() - make_interval(days => ${days}))`,
    configure: (key, json) => sql`
      insert into system_config values (${key}, ${json}::text::jsonb)
      on conflict (key) do update set value = excluded.value`,
    names: (table, where = "true") => column(`select upstream_id from ${table} where ${where} order by 1`),
    async cleanOnly(policy, options = {}) {
      const events = [];
      const result = await example.clean({
        policies: [policy],
        onEvent: (event) => events.push(event),
        ...options,
      });
      return { ...result.policies[0], runId: result.runId, batches: batchesIn(events) };
    },
  };
  await reader.addFeed("ann/1", { listed: true });
  return reader;
}

describe("1. read, unstarred articles go after a period", () => {
  test("that can be configured", async () => {
    const { add, configure, clean, names } = await openReader();
    await add("old");
    await add("recent", { days: 20 });
    await add("starred", { starred: true });
    await add("unread", { read: false });

    await clean();
    expect(await names("articles")).toEqual(["recent", "starred", "unread"]);

    await configure("read_articles_retention_days", "10");
    await clean();
    expect(await names("articles")).toEqual(["starred", "unread"]);
  });

  test("and a starred one does not even go with its feed", async () => {
    const { addFeed, add, clean, names } = await openReader();
    await addFeed("ann/2", { listed: false });
    await add("starred", { feed: "ann/2", starred: true });

    expect(await clean({ approve: true })).toMatchObject({ ok: true });
    expect(await names("articles")).toEqual(["starred"]);
  });
});

describe("2. each leaves a tombstone", () => {
  test("which keeps the import from bringing it back", async () => {
    const { add, sql, clean, names } = await openReader();
    await add("ann/1/40");

    await clean();
    await sql.unsafe(exampleFile("synced-reader", "import.sql"));

    expect([...(await sql`select upstream_id, was_read, feed_id from deleted_articles`)]).toEqual([
      { upstream_id: "ann/1/40", was_read: true, feed_id: idOf("ann/1") },
    ]);
    expect(await names("articles", "upstream_id between 'ann/1/40' and 'ann/1/41'")).toEqual(["ann/1/41"]);
  });

  test("in the same transaction: there is never one without the other", async () => {
    const { add, sql, cleanOnly, names } = await openReader();
    for (const name of ["fine", "no tombstone", "no delete"]) await add(name);
    await sql`alter table deleted_articles add check (upstream_id <> 'no tombstone')`;
    await sql.unsafe(failingDeletes("old.upstream_id = 'no delete'"));

    expect(await cleanOnly("read-articles")).toMatchObject({ status: "failed", rows: 1, failed: 2 });
    expect(await names("articles")).toEqual(["no delete", "no tombstone"]);
    expect(await names("deleted_articles")).toEqual(["fine"]);
  });
});

test("3. tombstones expire, after 90 days unless configured", async () => {
  const { addTombstone, configure, clean, names } = await openReader();
  for (const days of [10, 89, 91]) await addTombstone(`${days}`, days);

  await clean();
  expect(await names("deleted_articles")).toEqual(["10", "89"]);

  await configure("deletion_tracking_retention_days", '"30"');
  await clean();
  expect(await names("deleted_articles")).toEqual(["10"]);
});

describe("4. feeds that upstream no longer lists go", () => {
  async function openWithOutage() {
    const reader = await openReader();
    await reader.addFeed("ann/2", { listed: false });
    for (const number of [1, 2, 3]) await reader.addFeed(`ben/${number}`, { listed: number === 1 });
    return reader;
  }

  test("unless that is more than half of a user's: those wait for approval", async () => {
    const { options, cleanOnly, names } = await openWithOutage();

    const held = await cleanOnly("unlisted-feeds");
    expect(held).toMatchObject({
      status: "held",
      rows: 1,
      holds: [{ group: idOf("ben"), matched: 2, size: 3 }],
    });
    expect(await names("feeds")).toEqual(["ann/1", "ben/1", "ben/2", "ben/3"]);

    await approve({ ...options, runId: held.runId });
    expect(await names("feeds")).toEqual(["ann/1", "ben/1"]);
  });

  test("but not those that upstream lists again before the approval", async () => {
    const { options, sql, cleanOnly, names } = await openWithOutage();
    const { runId } = await cleanOnly("unlisted-feeds");
    await sql`insert into upstream_feeds values (${idOf("ben")}, 'ben/2')`;

    await approve({ ...options, runId });

    expect(await names("feeds")).toEqual(["ann/1", "ben/1", "ben/2"]);
  });

  test("with the threshold read from system_config", async () => {
    const { configure, cleanOnly, names } = await openWithOutage();
    await configure("feed_deletion_safety_threshold", "0.7");

    expect(await cleanOnly("unlisted-feeds")).toMatchObject({ status: "done" });
    expect(await names("feeds")).toEqual(["ann/1", "ben/1"]);
  });
});

test("5. at 03:00 in New York, content parsed over 30 days ago is cleared from read, unstarred articles", async () => {
  const { options, add, clean, names } = await openReader();
  await add("old", { days: 40, parsed: 31 });
  await add("recent", { days: 40, parsed: 29 });
  await add("starred", { days: 40, parsed: 31, starred: true });
  await add("unread", { days: 40, parsed: 31, read: false });

  await clean();

  expect(loadPolicyFile(options.config).schedule).toEqual({
    cron: "0 3 * * *",
    timezone: "America/New_York",
  });
  expect(
    await names("articles", "full_content is null and parsed_at is null and not has_full_content"),
  ).toEqual(["old"]);
  expect(
    await names("articles", "full_content = 'text' and parsed_at is not null and has_full_content"),
  ).toEqual(["recent", "starred", "unread"]);
});

// That memory does not grow with the backlog is measured in bench/.
describe("6. chunks", () => {
  test("are of 200, at least 100 ms apart, and reported with their number and size", async () => {
    const { addExpired, cleanOnly, column } = await openReader();
    await addExpired(500);

    const { batches } = await cleanOnly("read-articles");

    expect(batches.map(({ batch, rows }) => [batch, rows])).toEqual([
      [1, 200],
      [2, 200],
      [3, 100],
    ]);
    // A tombstone is stamped with the start of its chunk's transaction.
    expect(
      await column(`
        select deleted_at - lag(deleted_at) over (order by deleted_at) >= interval '100 ms'
        from deleted_articles group by deleted_at order by deleted_at`),
    ).toEqual([null, true, true]);
  });

  test("go on after one has failed", async () => {
    const { addExpired, configure, sql, cleanOnly, names } = await openReader();
    await addExpired(12);
    await configure("max_ids_per_delete_operation", "4");
    await sql.unsafe(failingDeletes("old.upstream_id::int between 5 and 8"));

    expect(await cleanOnly("read-articles")).toMatchObject({ status: "failed", rows: 8, failed: 4 });
    expect(await names("articles")).toEqual(["5", "6", "7", "8"]);
  });
});

describe("7. system_config", () => {
  test("switches the cleanup, and the tombstones, off", async () => {
    const { add, configure, cleanOnly, names } = await openReader();
    await add("old");

    await configure("cleanup_read_articles_enabled", "false");
    expect(await cleanOnly("read-articles")).toMatchObject({ status: "disabled", rows: 0 });
    expect(await names("articles")).toEqual(["old"]);

    await configure("cleanup_read_articles_enabled", '"true"');
    await configure("deletion_tracking_enabled", "false");
    await cleanOnly("read-articles");
    expect([await names("articles"), await names("deleted_articles")]).toEqual([[], []]);
  });

  test("sets the rows in a run, 1,000 by default, and the rows in a chunk", async () => {
    const { addExpired, configure, cleanOnly } = await openReader();
    await addExpired(1030);

    expect(await cleanOnly("read-articles", { approve: true })).toMatchObject({
      status: "behind",
      rows: 1000,
    });

    await configure("max_articles_per_cleanup_batch", "25");
    await configure("max_ids_per_delete_operation", "10");
    const { batches, ...report } = await cleanOnly("read-articles");
    expect(report).toMatchObject({ status: "behind", rows: 25, backlog: 5 });
    expect(batches.map(({ rows }) => rows)).toEqual([10, 10, 5]);
  });
});

test("8. the application runs all of it on its own client, which still works afterwards", async () => {
  const { options, sql, clean } = await openExample("synced-reader", { sample: true });

  const { problems } = await check(options);
  const { policies } = await clean({ database: sql, trigger: "sync" });

  expect(problems.filter(({ severity }) => severity === "error")).toEqual([]);
  expect(policies).toMatchObject([
    { name: "read-articles", status: "done", rows: 8 * 16 - 3 },
    { name: "tombstones", status: "done", rows: 11 },
    { name: "unlisted-feeds", status: "held", rows: 1 },
    { name: "parsed-content", status: "done", rows: 7 * 16 },
  ]);
  expect([...(await sql`select count(*)::int from articles where is_starred`)]).toEqual([{ count: 3 }]);
});
