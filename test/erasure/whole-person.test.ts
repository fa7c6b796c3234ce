import { setTimeout as sleep } from "node:timers/promises";
import { parse } from "yaml";
import { initErasure } from "../../lib/commands/init/erasure.ts";
import { check, erase } from "../../lib/index.ts";
import { databaseOn } from "../../lib/postgres/client/database.ts";
import { fileOf, oldItems, range, setup } from "../support/engine.ts";
import { checked, saying } from "../support/guarantees.ts";

const PEOPLE = `create table people (id int primary key, email text unique, name text, hold bool);
  insert into people values (1, 'Zoë@example.com', 'Zoë'), (2, 'bob@example.com', 'Bob');`;
const erasing = (actions, more = {}) => ({ table: "people", onRequest: true, actions, ...more });
const BLANK = { set: { name: null } };

async function scene(schema, rest = {}) {
  const db = await setup(`${PEOPLE} ${schema}`, rest);
  return {
    ...db,
    erase: async (policy, key = 1) =>
      (await erase({ config: fileOf(policy, rest), database: db.url, keys: [key] })).receipts[0],
  };
}

test.each([
  ["a name that ends in the table's", "create table t (previous_person_id int)", /t.previous_person_id/],
  [
    "a polymorphic owner, whose rows have lookalikes of their own",
    "create table apps (id int primary key, owner_id int, owner_type text); create table grants (app_id int)",
    /apps.owner_id/,
  ],
  ["an array of keys", "create table t (person_ids int[])", /without: id/],
  [
    "a role of the key's type",
    "create table t (created_by int, resource_owner_id int)",
    /t.created_by and t.resource_owner_id/,
  ],
  ["the person's unique email", "create table t (email text)", /t.email/],
  [
    "a link to a table further down",
    "create table orders (id int primary key, p int references people on delete cascade); create table t (order_id int)",
    /t.order_id.*belongsTo/s,
  ],
])("%s must be decided, and the draft of init decides it", async (_, schema, message) => {
  const db = await scene(schema);
  expect(await checked(db, erasing(["delete"]), "error")).toEqual([saying(message)]);
  const { text } = await initErasure(databaseOn(db.sql), "people");
  expect(await check({ config: parse(text), database: db.url })).toMatchObject({ ok: true });
});

test.each([
  [
    "a short name that is another table's",
    `create table photos (id int primary key); create table deleted_photos (id int primary key, person_id int not null, photo_id int not null);
     create table deleted_tags (id int primary key, person_id int not null, photo_id int not null);
     insert into deleted_photos values (5, 1, 900), (6, 2, 5); insert into deleted_tags values (1, 2, 5)`,
    "complete",
  ],
  [
    "a short name in the table itself",
    `create table deleted_photos (id int primary key, person_id int not null, photo_id int not null);
     insert into deleted_photos values (5, 1, 900), (6, 2, 5)`,
    "complete",
  ],
  [
    "an owner's column that may be null",
    `create table projects (id int primary key, person_id int); insert into projects values (10, 1);
     create table project_members (id int primary key, project_id int, person_id int); insert into project_members values (1, 10, 2)`,
    "incomplete",
  ],
])("a draft takes no other person's row for %s", async (_, schema, status) => {
  const db = await scene(schema);
  const othersRows = async () =>
    Object.values(await db.snapshot())
      .flat()
      .filter((row) => /[(,]2[,)]/.test(row));
  const before = await othersRows();
  const { text } = await initErasure(databaseOn(db.sql), "people");
  const { receipts } = await erase({ config: parse(text), database: db.url, keys: [1] });
  expect([receipts[0].status, await othersRows()]).toEqual([status, before]);
});

test("a role of another type is no lookalike", async () => {
  const db = await scene("create table t (created_by text, sort_by int)");
  expect(await checked(db, erasing(["delete"]), "error")).toEqual([]);
});

test("rows that have outlived the person under a key that is NOT VALID go too", async () => {
  const db = await scene(
    "create table posts (id int primary key, p int); insert into posts values (1, 9); alter table posts add foreign key (p) references people on delete cascade not valid",
  );
  expect([(await db.erase(erasing(["delete"]), 9)).status, await db.count("posts")]).toEqual(["complete", 0]);
});

test("a row that no where matches keeps the request open, and is named", async () => {
  const db = await scene(
    "create table posts (id int primary key, p int references people, state text); insert into posts values (1, 1, 'draft'), (2, 1, null)",
  );
  const receipt = await db.erase(
    erasing([{ delete: {}, related: "posts", where: "state = 'draft'" }, BLANK]),
  );
  expect(receipt).toMatchObject({
    status: "incomplete",
    causes: [saying(/No action's where matches 1 row of public.posts/)],
  });
});

test("a kept row that a set passes over leaves the request held, with the rest erased, until its hold is lifted", async () => {
  const db = await scene(
    "create table notes (id int primary key, p int references people, body text, held bool); insert into notes values (1, 1, 'a', true), (2, 1, 'b', false)",
    {
      tables: { notes: { keep: [{ where: "held" }] } },
    },
  );
  const policy = erasing([{ set: { body: null }, related: "notes" }, BLANK]);
  expect([(await db.erase(policy)).status, await db.count("notes where body is null")]).toEqual(["held", 1]);
  await db.sql`update notes set held = false`;
  expect([(await db.erase(policy)).status, await db.count("notes where body is null")]).toEqual([
    "complete",
    2,
  ]);
});

test("what hangs on a retained row stays", async () => {
  const db =
    await scene(`create table orders (id int primary key, p int references people); create table homes (id int primary key, p int references people);
    create table lines (o int references orders, h int references homes); insert into orders values (1, 1); insert into homes values (1, 1); insert into lines values (1, 1)`);
  const receipt = await db.erase(
    erasing([{ delete: { with: "all" }, related: "homes" }, { retain: "Tax law", related: "orders" }, BLANK]),
  );
  expect([receipt.status, await db.count("lines")]).toEqual(["incomplete", 1]);
});

describe("a trigger", () => {
  const versioned = (
    body,
  ) => `create table versions (id int, was text); create function keep_it() returns trigger language plpgsql as $$ begin ${body}; return new; end $$;
    create trigger keeper after update on people for each row execute function keep_it();`;

  test("that copies the person elsewhere stops the erasure until that table is decided", async () => {
    const db = await scene(versioned("insert into versions values (old.id, old.name)"));
    expect(await db.erase(erasing([BLANK]))).toMatchObject({
      status: "incomplete",
      causes: expect.arrayContaining([saying(/a trigger writes to "versions"/)]),
    });
    const decided = erasing([BLANK, { delete: {}, related: "versions", join: { id: "id" } }]);
    expect([(await db.erase(decided)).status, await db.count("versions")]).toEqual(["complete", 0]);
  });

  test("that refuses is named with its table, and its message is not", async () => {
    const db = await scene(versioned("raise exception 'not %', old.name"));
    const { causes } = await db.erase(erasing([BLANK]));
    expect(causes).toContainEqual(saying(/in trigger "keeper" on people/));
    expect(causes.join()).not.toContain("Zoë");
  });
});

test("the person's address leaves our log, and a materialized view is named", async () => {
  const db = await scene(
    "create table mails (id int primary key, email text, at timestamptz); insert into mails values (1, 'Zoë@example.com', '2020-01-01'); create materialized view board as table people",
  );
  await db.run({ ...oldItems, table: "mails", groupBy: "email" });
  const receipt = await db.erase(
    erasing([{ delete: {}, related: "mails", join: { email: "email" } }, "delete"]),
  );
  expect(receipt).toMatchObject({ status: "complete", materializedViews: ["public.board"] });
  expect(
    await db.count(
      "(select l::text from retention.cleanup_log l union all select j::text from retention.jobs j) t (line) where line like '%example.com%'",
    ),
  ).toBe(0);
});

describe("a join by an email", () => {
  const INVITES = `create table invites (id int primary key, "to" text, cc text[] generated always as (array["to"]) stored, org text default 'x');
    insert into invites values (1, 'Zoë@example.com'), (2, 'Zoë@Example.com'), (3, 'bob@example.com');
    alter table people add org text default 'X'`;
  const deleting = (join) => ({ delete: {}, related: "invites", join });

  test.each([
    ["a column", { to: "email" }, "delete"],
    ["a column, where the person's row stays", { to: "email" }, { set: { email: null } }],
    ["an array", { cc: "email" }, "delete"],
    [
      "expressions",
      [
        { theirs: "cc[1]", ours: "email" },
        { theirs: "upper(org)", ours: "org" },
      ],
      "delete",
    ],
  ])(
    "in %s leaves the request open for another letter case, until the file joins that too",
    async (_, join, last) => {
      const db = await scene(INVITES);
      const first = await db.erase(erasing([deleting(join), last]));
      expect(first).toMatchObject({
        status: "incomplete",
        causes: [expect.stringContaining("misses 1 row of invites")],
      });
      expect(await db.ids("invites")).toEqual([2, 3]);

      const advised = parse(first.causes[0].replace(/.* with (related: .*)/, "{ delete: {}, $1 }"));
      expect(await db.erase(erasing([deleting(join), advised, last]))).toMatchObject({ status: "complete" });
      expect(await db.ids("invites")).toEqual([3]);
    },
  );

  test("finds another letter case in the undo record of an update", async () => {
    const db = await scene(INVITES);
    await db.run({ table: "invites", where: "true", undo: "1 day", actions: [{ set: { to: null } }] });
    expect(await db.erase(erasing([deleting({ to: "email" }), "delete"]))).toMatchObject({
      status: "incomplete",
    });
  });

  test.each([
    [{ to: "email" }, [2, 3], 0],
    [[{ theirs: 'lower("to")', ours: "lower(email)" }], [1, 2, 3], 2],
  ])("by %j leaves what could be a namesake's, and lists what the two share", async (join, left, shared) => {
    const db = await scene(`${INVITES}; insert into people values (3, 'zoë@example.com')`);
    const { status, tables } = await db.erase(erasing([deleting(join), "delete"]));
    expect([status, await db.ids("invites")]).toEqual(["complete", left]);
    expect(tables).toContainEqual(expect.objectContaining({ table: "public.invites", retained: shared }));
  });
});

describe("the search by value", () => {
  const SCHEMA = `create table posts (id int primary key, p int references people, body text); insert into posts values (1, 1, 'zoë@example.com'), (2, 2, 'cc ZOË@EXAMPLE.COM.');
    create table orders (p int references people, to_whom varchar[]); insert into orders values (1, '{Zoë@example.com}');
    create table jobs (args jsonb, url text); insert into jobs values ('{"to": "x\\nzoë@example.com"}', '?to=Zo%C3%AB%40example.com'), ('"chloezoë@example.com"', null);`;
  const policy = erasing(
    [{ delete: {}, related: "posts" }, { retain: "Tax law", related: "orders" }, { set: { email: null } }],
    { identifiers: ["email"] },
  );

  test("lists where the erasure would leave the person, in any spelling, and shows no value", async () => {
    const db = await scene(SCHEMA);
    const { search } = await db.plan(policy, { key: 1, search: true });
    expect(search).toEqual({
      ok: false,
      tables: 4,
      unread: [],
      columns: [
        { table: "posts", column: "body", rows: 1 },
        { table: "orders", column: "to_whom", rows: 1, retained: true },
        { table: "jobs", column: "args", rows: 1 },
        { table: "jobs", column: "url", rows: 1 },
      ],
    });
  });

  test.each([
    [{ email: { sql: "'deleted-' || email" } }, ["email", "label"]],
    [{ email: { sql: "md5(email)" } }, []],
    [{ email: null, name: { sql: "'was ' || email" } }, ["name", "label"]],
    [{ name: null }, ["email", "label"]],
    [{ email: { sql: "email || nextval('numbers')" } }, ["email", "label"]],
  ])("searches what %j would leave", async (set, columns) => {
    const db = await scene(`create sequence numbers;
      alter table people add erased_at timestamptz, add label text generated always as (coalesce(name, '') || ' ' || coalesce(email, '')) stored`);
    const overwriting = erasing([{ set: { ...set, erased_at: "now()" } }], { identifiers: ["email"] });
    const { search } = await db.plan(overwriting, { key: 1, search: true });
    expect([search.ok, search.columns.map(({ column }) => column)]).toEqual([columns.length === 0, columns]);
  });

  test("lists a row that an earlier set takes out of the cascade's way", async () => {
    const db = await scene(
      `create table posts (p int references people on delete cascade, body text); insert into posts values (1, 'zoë@example.com')`,
    );
    const detaching = erasing([{ set: { p: null }, related: "posts" }, "delete"], { identifiers: ["email"] });
    expect((await db.plan(detaching, { key: 1, search: true })).search.columns).toEqual([
      { table: "posts", column: "body", rows: 1 },
    ]);
  });

  test("follows saved rows through their parents, live or saved, and lists another's that mention the person", async () => {
    const db =
      await scene(`create table posts (id int primary key, p int references people); insert into posts values (1, 1), (2, 2), (3, 1), (4, 2);
      create table notes (id int primary key, post int references posts on delete cascade, body text);
      insert into notes select id, id, 'to zoë@example.com' from posts`);
    await db.run({ table: "posts", where: "id > 2", undo: "1 day", actions: ["delete"] });
    await db.run({ table: "notes", where: "true", undo: "1 day", actions: ["delete"] });
    const all = erasing([{ delete: { with: "all" } }], { identifiers: ["email"] });
    expect((await db.plan(all, { key: 1, search: true })).search.columns).toEqual([
      { table: "notes (saved rows)", column: "body", rows: 2 },
    ]);
  });

  test("says which tables it could not read", async () => {
    const db = await scene(SCHEMA);
    const database = await db.role("grant select on people, posts, orders to :role");
    expect((await db.plan(policy, { key: 2, search: true, database })).search).toMatchObject({
      ok: false,
      unread: ["jobs"],
    });
  });
});

test("beside writers that place holds, no person whose hold was acknowledged is erased", async () => {
  const db = await scene(
    "insert into people select n, 'p' || n, 'name' from generate_series(10, 21) n; create table holds (p int references people on delete cascade)",
  );
  const application = db.connect();
  const policy = erasing(["delete"], { keep: [{ where: "hold" }, { related: "holds" }] });
  const acknowledged = [];
  async function placeHolds() {
    for (const id of range(10, 21).reverse()) {
      const write =
        id % 2
          ? application`update people set hold = true where id = ${id}`
          : application`insert into holds select id from people where id = ${id}`;
      if ((await write.catch(() => ({ count: 0 }))).count > 0) acknowledged.push(id);
      await sleep(60);
    }
  }
  const [{ receipts }] = await Promise.all([
    erase({ config: fileOf(policy), database: db.url, keys: range(10, 21) }),
    placeHolds(),
  ]);
  const left = await db.ids("people");
  expect(acknowledged.filter((id) => !left.includes(id))).toEqual([]);
  expect(receipts.filter(({ key, status }) => status === "complete" && left.includes(Number(key)))).toEqual(
    [],
  );
  expect(acknowledged.length).toBeGreaterThan(0);
});

describe("a set that hides rows from a later set is refused", () => {
  const ORDERS = `create table orders (id int primary key, p int references people, address text, mail text, state text,
      is_open bool generated always as (state = 'open') stored);
    create table lines (id int primary key, o int references orders, gift text); alter table people add inviter text;
    insert into orders values (1, 1, '1 Main St', 'Zoë@example.com', 'open')`;
  const onOrders = (set, more = {}) => ({ set, related: "orders", ...more });
  const [unlink, blank] = [onOrders({ p: null }), onOrders({ address: null })];

  test.each([
    ["p", [unlink, blank, "delete"]],
    ["state", [onOrders({ state: "closed" }), { ...blank, where: "state = 'open'" }, unlink, "delete"]],
    ["email", [unlink, { set: { email: null } }, { ...blank, join: { mail: "email" } }]],
    ["state", [onOrders({ state: "closed" }), { ...blank, where: "is_open" }, unlink, "delete"]],
    ["p", [unlink, { set: { gift: null }, related: "lines", through: "orders" }, "delete"]],
    [
      "email",
      [
        unlink,
        { set: { email: null, inviter: null } },
        { set: { inviter: null }, related: "people", join: { inviter: "email" } },
      ],
    ],
  ])("by %s, in case %#", async (column, actions) => {
    const db = await scene(ORDERS);
    await expect(db.erase(erasing(actions))).rejects.toThrow(`this sets "${column}", by which a later set`);
    expect(await db.column("select address from orders")).toEqual(["1 Main St"]);
  });

  test("and in the other order, the row gets both values and counts once", async () => {
    const db = await scene(ORDERS);
    expect(await db.erase(erasing([blank, unlink, "delete"]))).toMatchObject({
      status: "complete",
      tables: [{ table: "public.orders", changed: 1 }, { deleted: 1 }],
    });
    expect(await db.sql`select p, address from orders`).toEqual([{ p: null, address: null }]);
  });
});

test("each side of a message can be detached while the other remains", async () => {
  const db =
    await scene(`create table m (id int primary key, a int references people, b int references people);
    insert into m values (1, 1, 2), (2, 2, 1)`);
  const detach = (side, other) => ({
    set: { [side]: null },
    related: "m",
    join: { [side]: "id" },
    where: `${other} is not null`,
  });
  expect((await db.erase(erasing([detach("a", "b"), detach("b", "a"), "delete"]))).status).toBe("complete");
  expect(await db.count("m where coalesce(a, b) = 2 and (a is null or b is null)")).toBe(2);
});

test("a row counts once where the first of two sets blanks its identifier", async () => {
  const db = await scene("");
  const receipt = await db.erase(erasing([{ set: { email: null } }, BLANK], { identifiers: ["email"] }));
  expect(receipt.tables).toMatchObject([{ changed: 1 }]);
});

test("a row that two retains cover counts once", async () => {
  const db = await scene(
    "create table m (a int references people, b int references people); insert into m values (1, 1), (2, 1)",
  );
  const retains = ["a", "b"].map((column) => ({ retain: column, related: "m", join: { [column]: "id" } }));
  expect((await db.erase(erasing([...retains, BLANK]))).tables[0]).toMatchObject({
    table: "public.m",
    retained: 2,
  });
});

describe.each(["cascade", "set null"])(
  "a key to an inheritance child's own column, on delete %s",
  (action) => {
    const cards = (
      parent,
    ) => `create table cards (id int primary key, at timestamptz, badge int references ${parent} (badge) on delete ${action});
    insert into cards values (1, now(), 7), (2, '2001-01-01', 7), (3, '2001-01-01', 8), (4, now(), 8)`;

    test.each([
      [
        "of the person's table",
        `create table staff (badge int unique) inherits (people); insert into staff (id, badge) values (3, 7), (4, 8); ${cards("staff")}`,
        3,
        ["delete"],
      ],
      [
        "further down, where another person's row repeats a key",
        `create table docs (id int primary key, p int references people); create table bills (badge int unique) inherits (docs);
       insert into docs values (2, 1); insert into bills values (1, 1, 7), (2, 2, 8); ${cards("bills")}`,
        1,
        [{ delete: {}, related: "docs" }, "delete"],
      ],
    ])("%s, is followed into live and saved rows", async (_, schema, key, actions) => {
      const db = await scene(schema);
      const { runId } = await db.run({ ...oldItems, table: "cards", undo: "1 day" });
      expect(await db.erase(erasing(actions), key)).toMatchObject({ status: "complete", copies: 1 });
      expect(await db.restore(runId)).toMatchObject({ conflicts: 0 });
      expect(await db.column("select id from cards where badge is not null order by id")).toEqual([3, 4]);
    });
  },
);

describe("the search lists what the erasure then leaves", () => {
  const POSTS = `create table posts (id int primary key, p int references people on delete cascade, mail text);
    insert into posts values (1, 1, 'Zoë@example.com');`;
  const copy = { copy: { into: "gone", columns: { mail: "email" } } };

  test.each([
    [
      "rows that another join detaches",
      POSTS,
      [{ set: { p: null }, related: "posts", join: { mail: "email" } }, "delete"],
      ["posts"],
    ],
    [
      "rows that are detached further down",
      `${POSTS} create table notes (post int references posts on delete cascade, p int references people, mail text);
       insert into notes values (1, 1, 'Zoë@example.com')`,
      [{ set: { p: null, post: null }, related: "notes", join: { p: "id" } }, "delete"],
      ["notes"],
    ],
    [
      "a copy of what it has moved, beside a value from a sequence",
      "create table gone (n serial, mail text); alter table people add erased_at timestamptz",
      [
        { set: { name: { sql: "'deleted-' || email" }, erased_at: "now()" } },
        { copy: { into: "gone", columns: { n: "nextval('gone_n_seq')", mail: "name" } } },
        "delete",
      ],
      ["gone"],
    ],
    [
      "its own totals",
      "create table gone (mail text primary key, n int)",
      [{ rollup: { into: "gone", by: { mail: "email" }, count: "n" } }, "delete"],
      ["gone"],
    ],
    ["its own copy", "create table gone (mail text)", [copy, "delete"], ["gone"]],
    [
      "no copy of what it has blanked",
      "create table gone (mail text)",
      [{ set: { email: null } }, copy, "delete"],
      [],
    ],
  ])("%s", async (_, schema, actions, tables) => {
    const db = await scene(schema);
    const policy = erasing(actions, { identifiers: ["email"] });
    const { search } = await db.plan(policy, { key: 1, search: true });
    expect(search.columns).toEqual(tables.map((table) => ({ table, column: "mail", rows: 1 })));

    await db.erase(policy);
    const left = Object.entries(await db.snapshot()).filter(([, rows]) => /Zoë@/.test(rows.join()));
    expect(left.map(([table]) => table)).toEqual(tables);
  });
});
