import { mkdtempSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { erase, pause, receipts, restore, resume, run, status } from "../../lib/index.ts";
import { ANONYMISE, DELETE_ALL, project, SHOP } from "./support.ts";

const eraseOne = async (options, key) => (await erase({ ...options, keys: [key] })).receipts[0];
const row = (table, counts) => ({
  table: `public.${table}`,
  deleted: 0,
  changed: 0,
  retained: 0,
  reason: null,
  ...counts,
});
const OLD = { where: "true", undo: "7 days", guard: false };

test("erases one person, and the receipt says what became of each table", async () => {
  const { options, snapshot } = await project(SHOP, ANONYMISE);

  expect(await eraseOne(options, 1)).toMatchObject({
    policy: "erase",
    key: "1",
    status: "complete",
    completedAt: expect.stringMatching(/Z$/),
    causes: [],
    tables: [
      row("comments", { deleted: 2 }),
      row("invoices", { retained: 1, reason: "Tax law" }),
      row("orders", { changed: 1 }),
      row("posts", { deleted: 2 }),
      row("users", { changed: 1 }),
    ],
  });
  const left = JSON.stringify(await snapshot());
  expect([left.match(/Ann/g), left.match(/Bob/g).length]).toEqual([null, 6]);
});

test("asked again, gives the earlier receipt unless there is something new to erase", async () => {
  const { options, sql, ids } = await project(SHOP, ANONYMISE);
  const first = await eraseOne(options, 1);
  expect(await erase({ ...options, keys: ["01"] })).toEqual({ runId: null, receipts: [first] });

  await sql`insert into posts values (13, 1, 'by Ann')`;
  await run(options);
  expect(await ids("posts")).toContain(13);

  const second = await eraseOne(options, 1);
  expect(second.tables).toContainEqual(row("posts", { deleted: 1 }));
  expect((await receipts({ ...options, key: " 1" })).receipts).toEqual([first, second]);
});

test("a key that is nowhere closes its request, even under a pause, and never erases a later user", async () => {
  const { options, sql, ids } = await project(SHOP, DELETE_ALL);
  await pause(options);
  expect(await eraseOne(options, 3)).toMatchObject({ status: "not-found", completedAt: null });
  expect(await eraseOne(options, 1)).toMatchObject({
    status: "incomplete",
    causes: expect.arrayContaining(["The policy is paused."]),
  });

  await sql`insert into users values (3)`;
  await resume(options);
  await run(options);
  expect(await ids("users")).toEqual([2, 3]);
});

test("one bad key refuses them all, and leaves not even a schema", async () => {
  const { options, count } = await project(`${SHOP}; drop schema retention cascade`, DELETE_ALL);
  for (const bad of [{ keys: [1, "x"] }, { keys: [1, " "] }, { keys: [] }, { keys: [1], policy: "eras" }])
    await expect(erase({ ...options, ...bad })).rejects.toMatchObject({ kind: "refused" });
  expect([await count("users"), await count("pg_namespace where nspname = 'retention'")]).toEqual([2, 0]);
});

test.each([
  ["the policy", {}, "update users set on_hold = true", "update users set on_hold = false"],
  [
    "a table of the family",
    { comments: { keep: { where: "body = 'x'", reason: "Litigation" } } },
    "update comments set body = 'x'",
    "update comments set body = ''",
  ],
])(
  "a keep rule of %s holds a request, which a later run meets on the same receipt",
  async (_, tables, hold, lift) => {
    const { options, sql, snapshot } = await project(SHOP, ANONYMISE, { tables });
    await sql.unsafe(hold);
    const before = await snapshot();

    const held = await eraseOne(options, 1);
    expect(held).toMatchObject({ status: "held", causes: [expect.stringContaining("Litigation")] });
    expect(await snapshot()).toEqual(before);
    expect(await status(options)).toMatchObject({
      healthy: true,
      openRequests: [{ policy: "erase", count: 1, held: 1 }],
    });

    await sql.unsafe(lift);
    await run(options);
    expect((await receipts(options)).receipts).toMatchObject([
      { id: held.id, status: "complete", causes: [] },
    ]);
  },
);

test("a set passes over kept rows, which the receipt lists", async () => {
  const tables = { orders: { keep: { where: "true", reason: "Warranty" } } };
  const { options } = await project(SHOP, ANONYMISE, { tables });
  expect((await eraseOne(options, 1)).tables).toContainEqual(
    row("orders", { retained: 1, reason: "Warranty" }),
  );
});

test("blocked rows make it incomplete, and erase takes up no request but its own", async () => {
  const policy = { ...ANONYMISE, actions: [{ delete: {}, related: "posts" }, ...ANONYMISE.actions.slice(1)] };
  const { options, sql, column } = await project(SHOP, policy);

  expect(await eraseOne(options, 1)).toMatchObject({
    status: "incomplete",
    causes: [expect.stringContaining("comments_post_id_fkey")],
  });
  expect(await status(options)).toMatchObject({ healthy: false, policies: [{ concerns: ["unerased"] }] });

  await sql`delete from comments`;
  expect(await eraseOne(options, 2)).toMatchObject({ status: "complete" });
  expect(await column("select name from users order by id")).toEqual(["Ann", null]);
});

test("a request does not follow its policy to another table", async () => {
  const { options, ids } = await project(SHOP, DELETE_ALL);
  await pause(options);
  await eraseOne(options, 1);
  await resume(options);

  options.config.policies.erase = { ...DELETE_ALL, table: "orders" };
  await run(options);
  expect(await ids("orders")).toEqual([1, 2]);
});

test("clears other people's references, and takes none of their rows by a cascade", async () => {
  const { options, column } = await project(
    `create table users (id int primary key, invited_by int references users on delete set null, parent int references users on delete cascade);
    insert into users values (1, null, null), (2, 1, null), (3, null, 2);`,
    { ...DELETE_ALL, actions: ["delete"] },
  );
  expect((await eraseOne(options, 1)).tables).toEqual([row("users", { deleted: 1, changed: 1 })]);
  expect(await eraseOne(options, 2)).toMatchObject({ status: "incomplete" });
  expect(await column("select id from users where invited_by is null order by 1")).toEqual([2, 3]);
});

test("retained rows stay under with: all, and block where a foreign key would take them", async () => {
  const { options, ids, sql } = await project(
    `create table users (id int primary key);
    create table orders (id int primary key, user_id int references users);
    create table invoices (id int primary key, user_id int, order_id int references orders on delete cascade);
    create table reviews (id int primary key, user_id int references users on delete set null);
    insert into users values (1), (2); insert into orders values (1, 1), (2, 2); insert into reviews values (1, 1);
    insert into invoices values (1, 1, null), (2, 2, 2);`,
    {
      ...DELETE_ALL,
      actions: [
        { retain: "Tax law", related: "invoices" },
        ...DELETE_ALL.actions,
        { retain: "Public", related: "reviews" },
      ],
    },
    { tables: { invoices: { belongsTo: { table: "users", join: { user_id: "id" } } } } },
  );
  expect((await eraseOne(options, 1)).tables).toEqual([
    row("invoices", { retained: 1, reason: "Tax law" }),
    row("orders", { deleted: 1 }),
    row("reviews", { changed: 1, retained: 1, reason: "Public" }),
    row("users", { deleted: 1 }),
  ]);
  expect(await eraseOne(options, 2)).toMatchObject({
    status: "incomplete",
    causes: [expect.stringContaining("Tax law")],
  });
  expect([await ids("invoices"), await sql`select from users`]).toEqual([[1, 2], [{}]]);
});

describe("rows with no foreign key", () => {
  const SCHEMA = `${SHOP}
    create table events (id serial primary key, user_id text);
    create table likes (id serial primary key, post int);
    create table flags (event_id int references events);
    create table mentions (id serial primary key, user_id int, who text);
    insert into events (user_id) values ('1'), ('2'); insert into likes (post) values (11), (21);`;
  const tables = {
    events: { belongsTo: { table: "users", join: { user_id: "id" } } },
    likes: { belongsTo: { table: "posts", join: { post: "id" } } },
  };
  const policy = {
    ...DELETE_ALL,
    actions: [{ set: { who: null }, related: "mentions", join: { user_id: "id" } }, ...DELETE_ALL.actions],
  };
  const LATE =
    "insert into events (user_id) values ('1'); insert into flags select max(id) from events; insert into mentions (user_id, who) values (1, 'Ann');";

  test("that arrive during the erasure are caught by the second look, at any depth", async () => {
    const { options, ids, count } = await project(
      `${SCHEMA}
      create function late() returns trigger language plpgsql as $$ begin ${LATE} insert into likes (post) values (12); return null; end $$;
      create trigger late after delete on users for each row execute function late();`,
      policy,
      { tables },
    );
    const receipt = await eraseOne(options, 1);
    expect(receipt).toMatchObject({ status: "complete", causes: [] });
    expect(receipt.tables).toEqual(
      expect.arrayContaining([
        row("events", { deleted: 2 }),
        row("likes", { deleted: 2 }),
        row("flags", { deleted: 1 }),
      ]),
    );
    expect([await ids("events"), await ids("likes"), await count("mentions where who is not null")]).toEqual([
      [2],
      [2],
      0,
    ]);
  });

  test("are erased though the person's row has long gone", async () => {
    const { options, sql, ids } = await project(SCHEMA, policy, { tables });
    await eraseOne(options, 1);
    await sql.unsafe(LATE);
    expect((await eraseOne(options, 1)).tables).toEqual([
      row("events", { deleted: 1 }),
      row("flags", { deleted: 1 }),
      row("mentions", { changed: 1 }),
    ]);
    expect(await ids("events")).toEqual([2]);
  });
});

describe("undo records", () => {
  async function afterRun(erasure, other, rest = {}, schema = SHOP) {
    const db = await project(schema, erasure, {
      ...rest,
      policies: { other: { ...OLD, overrides: ["erase"], ...other } },
    });
    const { runId } = await run(db.options);
    const restored = async () => {
      const [{ conflicts }] = (await restore({ ...db.options, runId })).policies;
      const text = JSON.stringify(await db.snapshot());
      return { conflicts, ann: text.match(/Ann/g)?.length ?? 0, bob: text.match(/Bob/g).length };
    };
    return { ...db, restored };
  }

  test.each([
    ["the person's whole family", DELETE_ALL, { table: "users", actions: DELETE_ALL.actions }],
    ["rows below live ones", DELETE_ALL, { table: "comments", actions: ["delete"] }],
    ["rows below saved ones", ANONYMISE, { table: "posts", actions: DELETE_ALL.actions }],
    ["rows that a set would have written", ANONYMISE, { table: "orders", actions: ["delete"] }],
    ["values of rows that stay", ANONYMISE, { table: "orders", actions: [{ set: { address: null } }] }],
    ["values of rows that go", DELETE_ALL, { table: "comments", actions: [{ set: { body: null } }] }],
    ["the person's own values", ANONYMISE, { table: "users", actions: [{ set: { name: null } }] }],
  ])("lose %s, and restore brings back everybody else", async (_, erasure, other) => {
    const { options, restored } = await afterRun(erasure, other);
    const receipt = await eraseOne(options, 1);
    expect([receipt.status, receipt.copies > 0]).toEqual(["complete", true]);
    expect(await restored()).toEqual({ conflicts: 0, ann: 0, bob: 6 });
  });

  test("keep other people's rows that only mention the person, without the mention", async () => {
    const { options, restored, column } = await afterRun(
      {
        ...DELETE_ALL,
        actions: [
          { set: { packer: null, packer_name: null }, related: "orders", join: { packer: "id" } },
          ...DELETE_ALL.actions,
        ],
      },
      { table: "orders", actions: ["delete"] },
      {},
      `${SHOP} alter table orders add packer int references users default 1, add packer_name text default 'Ann',
        add checker int references users on delete set null default 1;`,
    );
    await eraseOne(options, 1);
    expect(await restored()).toEqual({ conflicts: 0, ann: 0, bob: 6 });
    expect(await column("select id from orders where coalesce(packer, checker) is null")).toEqual([2]);
  });

  test("keep retained rows, which the receipt lists", async () => {
    const { options, restored, ids } = await afterRun(ANONYMISE, { table: "invoices", actions: ["delete"] });
    expect((await eraseOne(options, 1)).tables).toContainEqual(
      row("invoices", { retained: 1, reason: "Tax law" }),
    );
    await restored();
    expect(await ids("invoices")).toEqual([1, 2]);
  });

  test("hold the request where the person's saved row is kept", async () => {
    const other = { table: "users", actions: DELETE_ALL.actions };
    const { options, restored } = await afterRun(
      ANONYMISE,
      other,
      {},
      `${SHOP} update users set on_hold = true;`,
    );
    expect(await eraseOne(options, 1)).toMatchObject({ status: "held", copies: 0 });
    expect(await restored()).toEqual({ conflicts: 0, ann: 6, bob: 6 });
  });

  test("that cannot be searched since a rename leave it incomplete, where the record has no column numbers", async () => {
    const { options, sql } = await afterRun(DELETE_ALL, { table: "orders", actions: ["delete"] });
    await sql`update retention.undo_changes set change = change - 'source'`;
    await sql`alter table orders rename user_id to buyer`;
    expect(await eraseOne(options, 1)).toMatchObject({
      status: "incomplete",
      causes: [expect.stringContaining("cannot be searched")],
    });
  });
});

test("reaches partitions that are set aside, which restore then brings back without the person", async () => {
  const visits = {
    table: "visits",
    age: "at",
    expire: { after: "1 day" },
    ...OLD,
    actions: [{ delete: { partitions: "drop" } }],
  };
  const { options, count, column } = await project(
    `create table users (id int primary key);
    create table visits (user_id int references users, host int references users on delete set null, at date) partition by range (at);
    create table visits_2001 partition of visits for values from ('2001-01-01') to ('2002-01-01');
     create table visits_2100 partition of visits for values from ('2100-01-01') to ('2101-01-01');
    insert into users values (1), (2);
    insert into visits values (1, 2, '2001-02-03'), (2, 1, '2001-02-03');`,
    DELETE_ALL,
    { policies: { visits } },
  );
  const { runId } = await run(options);
  expect(await count("retention.set_aside")).toBe(1);

  expect(await eraseOne(options, 1)).toMatchObject({ status: "complete", copies: 2 });
  await restore({ ...options, runId });
  expect(await column("select (user_id, host)::text from visits")).toEqual(["(2,)"]);
});

test("reaches rows that wait for an archive, and lists the archive", async () => {
  const to = join(mkdtempSync(join(process.env.TEST_SCRATCH, "erasure-")), "not-a-folder");
  writeFileSync(to, "");
  const orders = { table: "orders", where: "true", actions: [{ archive: { to } }, "delete"] };
  const { options, count } = await project(SHOP, DELETE_ALL, { policies: { orders } });
  expect((await run(options)).ok).toBe(false);

  expect(await eraseOne(options, 1)).toMatchObject({ status: "complete", copies: 1, archives: [to] });
  expect([await count("retention.undo_chunks"), await count("retention.undo_rows")]).toEqual([0, 1]);
});

test("a handler that fails leaves it incomplete, with the row as it was", async () => {
  const { options, ids } = await project(SHOP, {
    ...DELETE_ALL,
    actions: [{ call: "billing" }, ...DELETE_ALL.actions],
  });
  const failing = { billing: () => Promise.reject(new Error('no account for "Ann"')) };
  const receipt = await eraseOne({ ...options, handlers: failing, deadline: Date.now() + 5000 }, 1);
  expect(receipt).toMatchObject({
    status: "incomplete",
    causes: expect.arrayContaining([expect.stringContaining("billing")]),
  });
  expect([JSON.stringify(receipt).includes("Ann"), await ids("users")]).toEqual([false, [1, 2]]);

  expect(await eraseOne({ ...options, handlers: { billing: async () => {} } }, 1)).toMatchObject({
    id: receipt.id,
    status: "complete",
  });
});
