import { items, oldItems, setup } from "../support/engine.ts";
import { afterFirstBatch, checked, saying } from "../support/guarantees.ts";

const OLD = "'2020-02-02'";
const old = (table, more = {}) => ({ ...oldItems, table, ...more });

const FORUM = `
  create table forums (id int primary key, closed bool, on_hold bool);
  create table topics (id int primary key, forum_id int references forums, at timestamptz);
  create table replies (id int primary key, topic_id int references topics on delete cascade, sent timestamptz, spam bool, at timestamptz);
  create table stars (id int primary key, reply_id int references replies on delete cascade);
  insert into forums values (1, true, false), (2, false, false);
  insert into topics values (1, 1, ${OLD}), (2, 1, ${OLD}), (3, 2, ${OLD}), (4, null, ${OLD});
  insert into replies values (1, 1, ${OLD}, false, ${OLD}), (2, 2, ${OLD}, false, ${OLD}), (3, 2, now(), true, ${OLD}), (4, 3, '0001-01-01', false, ${OLD});`;

describe("related rows choose and date a row", () => {
  test.each([
    ["by its parent", { where: { related: "forums", where: "closed" } }, [3, 4]],
    [
      "by a list, all of which must hold",
      { where: ["id = 2 or id = 3", { related: "forums", where: "closed" }] },
      [1, 3, 4],
    ],
    [
      "by its newest child, and never without one",
      { age: { related: "replies", column: "sent" } },
      [2, 3, 4],
    ],
    [
      "by its newest child that matches",
      { age: { related: "replies", column: "sent", where: "not spam" } },
      [3, 4],
    ],
    ["by its newest child, or else by itself", { age: [{ related: "replies", column: "sent" }, "at"] }, [2]],
  ])("%s", async (_, more, left) => {
    const db = await setup(FORUM);
    const planned = await db.plan(old("topics", more));
    expect(await db.run(old("topics", more))).toMatchObject({ status: "done", rows: planned.rows });
    expect(await db.ids("topics")).toEqual(left);
  });

  test("through a table on the way", async () => {
    const db = await setup(FORUM);
    await db.run(old("replies", { where: { related: "forums", through: "topics", where: "closed" } }));
    expect(await db.ids("replies")).toEqual([4]);
  });

  test.each([
    [{ where: { related: "stars" } }, /no foreign key joins "stars" and "topics".*through/],
    [{ where: { related: "forums", through: "stars" } }, /no foreign key joins "stars" and "topics"/],
    [{ age: { related: "replies", column: "nothing" } }, /no column "nothing"/],
    [
      { age: { related: "replies", column: "sent" }, actions: [{ delete: { gradually: true } }] },
      /gradually deletes first/,
    ],
  ])("%j is refused", async (more, message) => {
    const db = await setup(FORUM);
    expect(await db.run(old("topics", more))).toMatchObject({ status: "refused", errors: [saying(message)] });
    expect(await db.count("topics")).toBe(4);
  });

  test("check names the index that the join needs", async () => {
    const db = await setup(FORUM);
    const policy = old("topics", { keep: [{ related: "stars", through: "replies" }] });
    expect(await checked(db, policy, "warning")).toEqual(
      expect.arrayContaining([saying(/"stars" has no index on \(reply_id\)/)]),
    );
  });
});

describe("a write that has not committed yet", () => {
  const HOLD = { tables: { forums: { keep: [{ where: "on_hold", family: true }] } } };
  test.each([
    [
      "reopens the parent that chose the row",
      "topics",
      { where: { related: "forums", where: "closed" } },
      "update forums set closed = false",
      {},
    ],
    [
      "renews the child that dates it",
      "topics",
      { age: { related: "replies", column: "sent" } },
      "update replies set sent = now() where id = 1",
      {},
    ],
    [
      "adds a newer child",
      "topics",
      { age: { related: "replies", column: "sent" } },
      "insert into replies values (9, 1, now())",
      {},
    ],
    [
      "adds a protection two tables down",
      "topics",
      { keep: [{ related: "stars", through: "replies" }], actions: [{ set: { forum_id: null } }] },
      "insert into stars values (1, 1)",
      {},
    ],
    ["refers to it", "replies", { keep: ["referenced"] }, "insert into stars values (1, 1)", {}],
    ["holds its grandparent", "replies", {}, "update forums set on_hold = true where id = 1", HOLD],
  ])("%s, and the row stays", async (_, table, more, write, rest) => {
    const db = await setup(FORUM, rest);
    const row = () => db.column(`select t::text from ${table} t where id = 1`);
    const before = await row();
    await db.connect().begin(async (tx) => {
      await tx.unsafe(write);
      await db.run(old(table, more));
    });
    await db.run(old(table, more));
    expect(await row()).toEqual(before);
  });
});

describe("keep: referenced", () => {
  const UPLOADS = `${items(5)} create table posts (item_id int references items); create table sizes (item_id int references items on delete cascade);
    alter table items add source int references items; update items set source = 4 where id = 4;
    insert into posts values (1); insert into sizes values (2);`;

  test("keeps what any key refers to, but for a row itself and the dependants that it names", async () => {
    const db = await setup(UPLOADS);
    await db.run(old("items", { keep: [{ referenced: { except: "sizes" } }] }));
    expect(await db.ids("items")).toEqual([1]);
  });

  test("sees a key that a migration adds during the run", async () => {
    const db = await setup(UPLOADS);
    const hook = afterFirstBatch(db, () =>
      db.sql.unsafe(
        "create table late (item_id int references items on delete cascade); insert into late values (5)",
      ),
    );
    await db.runWith(old("items", { keep: ["referenced"], pace: { batchSize: 1 } }), hook);
    expect(await db.ids("items")).toEqual([1, 2, 5]);
  });

  test("is refused while a column looks like a reference", async () => {
    const db = await setup(`${UPLOADS} create table themes (cover_item_id int, item_ids int[])`);
    expect(await checked(db, old("items", { keep: ["referenced"] }), "error")).toEqual([
      saying(/themes.cover_item_id and themes.item_ids.*belongsTo/s),
    ]);
  });
});

test("a hold on a family keeps every row below it, however it got there, from every policy", async () => {
  const db = await setup(
    `${FORUM} alter table replies add parent int references replies; create table holds (forum_id int references forums);
    insert into holds values (2); insert into replies values (5, null, null, null, ${OLD}, 4), (6, null, null, null, ${OLD}, 5);`,
    { tables: { forums: { keep: [{ related: "holds", family: true }] } } },
  );
  await db.run(old("replies"));
  expect(await db.ids("replies")).toEqual([4, 5, 6]);
  await db.run(old("topics"));
  expect(await db.ids("topics")).toEqual([3]);
});

test.each([
  ["an expression on each side", [{ theirs: "lower(mail)", ours: "lower(items.email)" }], [1]],
  [
    "a constant and a JSON member",
    [
      { theirs: "payload ->> 'id'", ours: "id::text" },
      { theirs: "mail", ours: "'x'" },
    ],
    [2],
  ],
  ["an array's elements", { members: "id" }, [3, 4]],
])("a join by %s", async (_, join, left) => {
  const db = await setup(`${items(5, 0, "email text")} update items set email = 'Ann@x' where id = 1;
    create table lists (mail text, payload jsonb, members bigint[]);
    insert into lists values ('ANN@X', null, null), ('x', '{"id": 2}', null), ('y', '{"id": 5}', '{3,4}');`);
  await db.run(old("items", { keep: [{ related: "lists", join }] }));
  expect(await db.ids("items")).toEqual(left);
});

test.each([
  ["a period", (lookup) => ({ expire: { after: { ...lookup, unit: "days" } } }), [1, 2, 4]],
  ["a count to expire beyond", (lookup) => ({ expire: { beyondNewest: lookup } }), [1, 2, 3, 4]],
  ["a count to keep", (lookup) => ({ keep: [{ newest: lookup }] }), [1, 2, 3, 4]],
])("%s can be for ever", async (what, more, left) => {
  const db = await setup(`${items(8, 0, "plan int")} update items set plan = 1 + (id - 1) % 4;
    create table plans (id int, amount numeric); insert into plans values (1, 0.0), (2, -1), (3, 1);`);
  const lookup = {
    query: "select amount from plans where plans.id = items.plan",
    forever: [0, -1],
    default: "forever",
  };
  expect(await db.run(old("items", { groupBy: "plan", ...more(lookup) }))).toMatchObject({
    status: "done",
    rows: what === "a period" ? 2 : 1,
  });
  expect(await db.column("select distinct plan from items order by 1")).toEqual(left);
});

test("plan --at moves every reading of the clock in the file's SQL, and no string or name", async () => {
  const db = await setup(`${items(0, 1, '"now" text')}`);
  const where = `at < pg_catalog.now() - interval '7 days' and at::date < CURRENT_DATE - 7 and at < current_timestamp(3) and "now" is distinct from 'now()'`;
  const policy = { table: "items", where, actions: ["delete"] };
  expect([(await db.plan(policy)).rows, (await db.plan(policy, { at: "2999-01-01" })).rows]).toEqual([0, 1]);
});
