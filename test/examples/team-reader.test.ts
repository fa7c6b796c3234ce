import { check, plan } from "../../lib/index.ts";
import { batchesIn, failingDeletes, idOf, openExample, range } from "./support.ts";

/** Feeds are named `owner/name`, and their articles numbered from the newest. */
async function openReader() {
  const example = await openExample("team-reader");
  const { sql } = example;
  return {
    ...example,
    async addFeed(feed, articles, gap) {
      await sql`insert into feeds values (${idOf(feed)}, ${idOf(feed.split("/")[0])})`;
      await sql`
        insert into articles (id, feed_id, published_at)
        select md5(${feed} || '/' || n)::uuid, ${idOf(feed)}, now() - (n - 0.5) * ${gap}::text::interval
        from generate_series(1, ${articles}::int) as n`;
    },
    settings: (user, count, days, enabled = null) => sql`
      insert into user_settings values (${idOf(user)}, ${count}, ${days}, ${enabled})
      on conflict (user_id) do update set (articles_per_feed, unread_article_age_days, enable_auto_cleanup) =
        (excluded.articles_per_feed, excluded.unread_article_age_days, excluded.enable_auto_cleanup)`,
    left: (feed) =>
      example.column(`
        select n from generate_series(1, 2000) as n join articles on id = md5('${feed}/' || n)::uuid order by n`),
  };
}

const forFeed = (feed) => ({ policies: ["unread-articles"], group: idOf(feed), trigger: "sync" });

test("the sample passes check, and a run does what its plan said, once", async () => {
  const { options, clean } = await openExample("team-reader", { sample: true });
  // ann: 99 of the busy feed and 29 of the quiet one. ben: 150 and 52. cat has cleanup off.
  const expected = [{ status: "done", rows: 330 }];

  expect((await check(options)).problems).toEqual([]);
  expect((await plan(options)).policies).toMatchObject(expected);
  expect((await clean()).policies).toMatchObject(expected);
  expect((await clean()).policies).toMatchObject([{ status: "done", rows: 0 }]);
});

describe("1. per feed, unread articles go", () => {
  test("beyond the newest 100, and after 30 days", async () => {
    const { addFeed, clean, left } = await openReader();
    await addFeed("ann/busy", 130, "1 minute");
    await addFeed("ann/quiet", 40, "1 day");

    expect(await clean()).toMatchObject({ ok: true, policies: [{ rows: 40 }] });
    expect(await left("ann/busy")).toEqual(range(1, 100));
    expect(await left("ann/quiet")).toEqual(range(1, 30));
  });

  test("by created_at only where published_at is missing", async () => {
    const { addFeed, sql, clean, left } = await openReader();
    await addFeed("ann/a", 3, "1 minute");
    await sql`update articles set created_at = now() - interval '1 year' where id <> ${idOf("ann/a/1")}`;
    await sql`update articles set published_at = null where id <> ${idOf("ann/a/2")}`;

    await clean();

    expect(await left("ann/a")).toEqual([1, 2]);
  });

  test("within 50 to 500 articles and 7 to 90 days, whatever is set", async () => {
    const { addFeed, settings, clean, left } = await openReader();
    await settings("low", 1, 1);
    await settings("high", 9999, 9999);
    for (const user of ["low", "high"]) {
      await addFeed(`${user}/busy`, 510, "1 minute");
      await addFeed(`${user}/quiet`, 100, "1 day");
    }

    await clean();

    expect(await Promise.all(["low/busy", "low/quiet", "high/busy", "high/quiet"].map(left))).toEqual(
      [50, 7, 500, 90].map((count) => range(1, count)),
    );
  });
});

describe("2. the limits are the feed owner's", () => {
  test("a missing row or a null gives the default, and an owner can switch cleanup off", async () => {
    const { addFeed, settings, clean, left } = await openReader();
    const users = ["missing", "null", "own", "off"];
    for (const user of users) await addFeed(`${user}/a`, 120, "1 minute");
    await settings("null", null, null);
    await settings("own", 60, null, true);
    await settings("off", 60, 7, false);

    await clean();

    expect(await Promise.all(users.map((user) => left(`${user}/a`)))).toEqual(
      [100, 100, 60, 120].map((count) => range(1, count)),
    );
  });

  test("a change applies on the next run", async () => {
    const { addFeed, settings, clean, left } = await openReader();
    await addFeed("ann/a", 40, "1 day");
    await clean();
    await settings("ann", null, 10);

    await clean();

    expect(await left("ann/a")).toEqual(range(1, 10));
  });
});

describe("3. an article that anyone has read, starred or commented on", () => {
  test("stays, and does not count toward the newest N", async () => {
    const { addFeed, sql, clean, left } = await openReader();
    await addFeed("ann/a", 120, "1 minute");
    for (const [read, starred, comment] of [
      [1, 2, 3],
      [118, 119, 120],
    ]) {
      await sql`
        insert into user_articles values
          (${idOf("ben")}, ${idOf(`ann/a/${read}`)}, true, false),
          (${idOf("cat")}, ${idOf(`ann/a/${starred}`)}, false, true)`;
      await sql`insert into article_comments (article_id) values (${idOf(`ann/a/${comment}`)})`;
    }

    await clean();

    expect(await left("ann/a")).toEqual([...range(1, 103), 118, 119, 120]);
  });

  test("goes when the last of them lets go", async () => {
    const { addFeed, sql, clean, left } = await openReader();
    await addFeed("ann/a", 1, "1 year");
    for (const user of ["ben", "cat"]) {
      await sql`insert into user_articles values (${idOf(user)}, ${idOf("ann/a/1")}, false, true)`;
    }
    const letGo = async (user) => {
      await sql`update user_articles set is_starred = false where user_id = ${idOf(user)}`;
      await clean();
      return left("ann/a");
    };

    expect([await letGo("ben"), await letGo("cat")]).toEqual([[1], []]);
  });
});

// The time limits of this rule are measured in bench/.
describe("4. a run can be", () => {
  test("for one feed, or for one user", async () => {
    const { addFeed, clean, left } = await openReader();
    const feeds = ["ann/a", "ann/b", "ben/a"];
    for (const feed of feeds) await addFeed(feed, 35, "1 day");
    const counts = async () => (await Promise.all(feeds.map(left))).map(({ length }) => length);

    await clean(forFeed("ann/a"));
    expect(await counts()).toEqual([30, 35, 35]);

    await clean({ tenant: idOf("ann") });
    expect(await counts()).toEqual([30, 30, 35]);
  });

  test("made after a sync, which its failure does not break", async () => {
    const { addFeed, settings, sql, clean, left, column } = await openReader();
    await addFeed("ann/a", 35, "1 day");
    await settings("ann", null, 0);

    const result = await clean({ ...forFeed("ann/a"), database: sql });

    expect(result).toMatchObject({ ok: false, policies: [{ status: "failed", rows: 0 }] });
    expect(await left("ann/a")).toEqual(range(1, 35));
    expect(await column("select error from retention.cleanup_log")).toEqual([expect.stringContaining('"0"')]);
  });
});

describe("5. batches", () => {
  const RECORD_TRANSACTIONS = `
    create table deletions (transaction xid8);
    create function record() returns trigger language plpgsql as
      $$ begin insert into deletions values (pg_current_xact_id()); return null; end $$;
    create trigger record after delete on articles for each row execute function record();`;

  test("are transactions of 500, and take child rows with them", async () => {
    const { addFeed, sql, clean, column } = await openReader();
    await addFeed("ann/a", 1300, "1 minute");
    await sql`insert into user_articles select ${idOf("ben")}, id from articles`;
    await sql.unsafe(RECORD_TRANSACTIONS);

    await clean({ approve: true });

    expect(await column("select count(*)::int from deletions group by transaction order by 1 desc")).toEqual([
      500, 500, 200,
    ]);
    expect(await column("select count(*)::int from user_articles")).toEqual([100]);
  });

  test("go on when one fails, and what failed is rolled back", async () => {
    const { addFeed, sql, clean, left, column } = await openReader();
    await addFeed("ann/a", 1300, "1 minute");
    await sql`insert into user_articles values (${idOf("ben")}, ${idOf("ann/a/700")})`;
    await sql.unsafe(failingDeletes(`old.id = '${idOf("ann/a/700")}'`));

    const result = await clean({ approve: true });

    expect(result).toMatchObject({ ok: false, policies: [{ status: "failed", rows: 1199, failed: 1 }] });
    expect(await left("ann/a")).toEqual([...range(1, 100), 700]);
    expect(await column("select article_id from user_articles")).toEqual([idOf("ann/a/700")]);
  });
});

test("6. each cleanup is logged, and a run gives its total", async () => {
  const { addFeed, sql, clean } = await openReader();
  await addFeed("ann/a", 35, "1 day");
  await addFeed("ben/a", 37, "1 day");
  await addFeed("ben/b", 39, "1 day");
  const events = [];

  await clean(forFeed("ann/a"));
  await clean({ trigger: "schedule", onEvent: (event) => events.push(event) });

  const entry = (feed, rows, trigger) => ({
    tenant: idOf(feed.split("/")[0]),
    group_key: idOf(feed),
    rows,
    trigger,
    error: null,
    timed: true,
  });
  expect([
    ...(await sql`
      select tenant, group_key, rows::int, trigger, error, duration_ms > 0 and logged_at <= now() as timed
      from retention.cleanup_log where rows > 0 order by rows`),
  ]).toEqual([entry("ann/a", 5, "sync"), entry("ben/a", 7, "schedule"), entry("ben/b", 9, "schedule")]);
  expect(events.filter(({ type }) => type === "total")).toMatchObject([{ report: { rows: 16 } }]);
});

describe("9. inside a function with little time", () => {
  test("no batch starts after the deadline, and the next call does the work", async () => {
    const { addFeed, clean, left } = await openReader();
    await addFeed("ann/a", 35, "1 day");

    expect((await clean({ deadline: new Date() })).policies).toMatchObject([{ status: "behind", rows: 0 }]);
    expect((await clean({ deadline: Date.now() + 60_000 })).policies).toMatchObject([{ status: "done" }]);
    expect(await left("ann/a")).toEqual(range(1, 30));
  });

  test("a run that is stopped halfway keeps its batches, and the next call carries on", async () => {
    const { addFeed, clean, left } = await openReader();
    await addFeed("ann/a", 900, "1 minute");
    const stop = new AbortController();
    const onEvent = (event) => batchesIn([event]).length > 0 && stop.abort();

    expect((await clean({ signal: stop.signal, onEvent })).policies).toMatchObject([
      { status: "behind", rows: 500 },
    ]);
    expect((await clean()).policies).toMatchObject([{ status: "done", rows: 300 }]);
    expect(await left("ann/a")).toEqual(range(1, 100));
  });
});
