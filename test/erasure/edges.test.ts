import { erase, pause, receipts, restore, resume, run } from "../../lib/index.ts";
import { startAws } from "../../local/aws.ts";
import { ANONYMISE, DELETE_ALL, project, SHOP } from "./support.ts";

const eraseOne = async (options, key) => (await erase({ ...options, keys: [key] })).receipts[0];
const before = (action) => ({ ...DELETE_ALL, actions: [action, ...DELETE_ALL.actions] });

/** A project in which another policy has run, with undo. */
async function afterRun(schema, erasure, other, rest = {}) {
  const policies = { other: { where: "true", undo: "7 days", guard: false, actions: ["delete"], ...other } };
  const db = await project(schema, erasure, { ...rest, policies });
  const { runId, ok } = await run(db.options);
  expect(ok).toBe(true);
  delete db.options.config.policies.other;
  const undo = async () => (await restore({ ...db.options, runId })).policies[0].conflicts;
  return { ...db, undo };
}

describe("a key that is given to a later user", () => {
  const EVENTS = `${SHOP}
    create table events (id int primary key, user_id int);
    create table flags (event_id int references events);
    insert into events values (1, 1), (3, 3); insert into flags values (1), (3);`;
  const policy = before({ delete: {}, related: "events", join: { user_id: "id" } });

  test("is not erased by a request that stayed open after the row had gone", async () => {
    const { options, sql, ids } = await afterRun(SHOP, DELETE_ALL, { table: "orders" });
    await sql`alter table orders drop user_id`;
    expect(await eraseOne(options, 1)).toMatchObject({ status: "incomplete" });

    await sql`insert into users values (1, 'Cat')`;
    await sql`insert into posts values (13, 1, 'by Cat')`;
    await run(options);
    expect([await ids("users"), await ids("posts")]).toEqual([
      [1, 2],
      [13, 21, 22],
    ]);
    expect((await receipts(options)).receipts[0].causes).toContainEqual(expect.stringContaining("new row"));

    await sql`update retention.undo_changes set expires_at = now() - interval '1 day'`;
    await run(options);
    await run(options);
    expect([(await receipts(options)).receipts[0].status, await ids("users")]).toEqual(["complete", [1, 2]]);
  });

  test("is not erased by a request that never found a row, until somebody asks again", async () => {
    const { options, sql, ids } = await project(EVENTS, policy);
    await pause(options);
    expect(await eraseOne(options, 3)).toMatchObject({ status: "incomplete" });
    await sql`delete from flags`;
    await sql`insert into users values (3, 'Cat')`;
    await resume(options);
    await run(options);
    expect(await ids("users")).toEqual([1, 2, 3]);

    expect(await eraseOne(options, 3)).toMatchObject({ status: "complete" });
    expect(await ids("users")).toEqual([1, 2]);
  });

  test("is told apart from the person's own row, which restore has brought back", async () => {
    const other = { table: "users", actions: DELETE_ALL.actions };
    const { options, ids, undo } = await afterRun(SHOP, DELETE_ALL, other);
    await pause({ ...options, policies: ["erase"] });
    await eraseOne(options, 1);
    await undo();
    await resume({ ...options, policies: ["erase"] });
    await run(options);
    expect(await ids("users")).toEqual([2]);
  });
});

describe("undo records that no longer fit their table", () => {
  test("hold up only the people whose keys they have", async () => {
    const schema = `${SHOP} create table old (id text primary key, who int); insert into old values ('a', 2);`;
    const { options, sql } = await afterRun(schema, DELETE_ALL, { table: "old" });
    await sql`drop table old`;
    const statuses = (await erase({ ...options, keys: [1, 2, 3] })).receipts.map(({ status }) => status);
    expect(statuses).toEqual(["complete", "incomplete", "not-found"]);
  });

  test("lose the old values of a row whose key was renamed, since the link still finds them", async () => {
    const other = { table: "orders", actions: [{ set: { address: null } }] };
    const { options, sql, count } = await afterRun(SHOP, DELETE_ALL, other);
    await sql`alter table orders rename id to number`;
    expect(await eraseOne(options, 1)).toMatchObject({ status: "complete", copies: 1 });
    expect(await count("retention.undo_rows where before::text like '%Ann%'")).toBe(0);
  });

  test("leave it incomplete where the person is behind a link that was dropped", async () => {
    const { options, sql } = await afterRun(SHOP, DELETE_ALL, { table: "orders" });
    await sql`alter table orders drop user_id`;
    expect(await eraseOne(options, 1)).toMatchObject({
      causes: [expect.stringContaining("cannot be searched")],
    });
  });

  test("keep a row whose keep rule reads a renamed column", async () => {
    const schema = `${SHOP} alter table orders add held boolean default true;`;
    const { options, sql, undo, ids } = await afterRun(schema, ANONYMISE, { table: "orders" });
    await sql`alter table orders rename held to disputed`;
    options.config.tables = { orders: { keep: { where: "disputed" } } };
    expect(await eraseOne(options, 1)).toMatchObject({ status: "held" });
    await sql`alter table orders rename disputed to held`;
    await undo();
    expect(await ids("orders")).toEqual([1, 2]);
  });
});

describe("the undo record of an update", () => {
  const mentions = before({ set: { packer: null, packer_name: null }, related: "parcels" });
  const parcels = (key) => `${SHOP}
    create table parcels (id int ${key}, address text, packer int references users, packer_name text);
    insert into parcels values (7, 'Bob Street', 1, 'Ann');`;

  test.each([
    ["with the mention", "primary key", { address: null, packer_name: null }],
    ["with the link", "primary key", { address: null, packer: null, packer_name: null }],
    ["to another value", "primary key", { address: null, packer_name: "unknown" }],
    ["in a table with no key", "", { address: null }],
  ])("keeps somebody else's values that were overwritten %s", async (_, key, set) => {
    const { options, undo, column } = await afterRun(parcels(key), mentions, {
      table: "parcels",
      actions: [{ set }],
    });
    expect(await eraseOne(options, 1)).toMatchObject({ status: "complete" });
    expect(JSON.stringify(await column("select r::text from retention.undo_rows r"))).not.toContain("Ann");
    expect([await undo(), await column("select p::text from parcels p")]).toEqual([
      0,
      ['(7,"Bob Street",,)'],
    ]);
  });

  test("stays with a retained row, though it lacks the column that says so", async () => {
    const { options, undo, column } = await afterRun(
      `${SHOP} create table bills (user_id int references users, n int, paid boolean, note text, primary key (user_id, n));
      insert into bills values (1, 1, true, 'paid'), (1, 2, false, 'unpaid');`,
      {
        ...ANONYMISE,
        actions: [
          { retain: "Tax law", related: "bills", where: "paid" },
          { delete: {}, related: "bills" },
          ...ANONYMISE.actions,
        ],
      },
      { table: "bills", actions: [{ set: { note: null } }] },
    );
    expect(await eraseOne(options, 1)).toMatchObject({ status: "complete", copies: 1 });
    expect([await undo(), await column("select note from bills")]).toEqual([0, ["paid"]]);
  });
});

test.each([
  ["an inheritance child", "create table old_orders () inherits (orders);", "old_orders"],
  [
    "a partition beside one that has it",
    `create table visits (user_id int, year int) partition by list (year);
    create table visits_1 partition of visits for values in (1);
    create table visits_2 partition of visits for values in (2);
    alter table visits_1 add foreign key (user_id) references users;`,
    "visits_2",
  ],
])("a foreign key does not decide the rows of %s", async (_, schema, table) => {
  const { options, sql, count } = await project(SHOP + schema, DELETE_ALL);
  await sql.unsafe(`insert into ${table} values ${table === "visits_2" ? "(1, 2)" : "(9, 1)"}`);
  await expect(eraseOne(options, 1)).rejects.toThrow(`${table}.user_id is named like a link`);

  options.config.policies.erase = before({ delete: {}, related: table, join: { user_id: "id" } });
  expect([(await eraseOne(options, 1)).status, await count(table)]).toEqual(["complete", 0]);
});

test("waits, and changes nothing, while a lookup has switched an action off", async () => {
  const { options, sql, snapshot, column } = await project(
    `create table users (id int primary key);
    create table orders (id int primary key, user_id int references users on delete set null, address text);
    create table settings (scrub boolean);
    insert into users values (1); insert into orders values (1, 1, 'Ann Street'); insert into settings values (false);`,
    before({ set: { address: null }, related: "orders", if: { query: "select scrub from settings" } }),
  );
  const untouched = await snapshot();
  expect(await eraseOne(options, 1)).toMatchObject({
    status: "incomplete",
    causes: expect.arrayContaining([expect.stringContaining("switched off")]),
  });
  expect(await snapshot()).toEqual(untouched);

  await sql`update settings set scrub = true`;
  await run(options);
  expect([(await receipts(options)).receipts[0].status, await column("select address from orders")]).toEqual([
    "complete",
    [null],
  ]);
});

test("another policy's progress on a large row goes with the row, since it names objects", async () => {
  const { options, sql, column } = await afterRun(SHOP, DELETE_ALL, { table: "comments" });
  await sql`insert into retention.partial_rows (policy, subject, key, run_id, begun)
    select 'other', '["public","posts",["id"]]', post, id, true from retention.runs, unnest(array['["11"]', '["21"]']) as post`;
  await sql`insert into retention.partial_resources (row_id, digest, step, container, name, state)
    select id, md5(key)::uuid, '', 'files', 'of ' || key, 'due' from retention.partial_rows`;
  await eraseOne(options, 1);
  expect(await column("select name from retention.partial_resources")).toEqual(['of ["21"]']);
});

test.each([
  ["users", { set: { note: { sql: "md5(note)" }, erased_at: "now()" } }],
  ["orders", { set: { note: { sql: "md5(note)" }, erased_at: "now()" }, related: "orders" }],
])("a stamp in %s from before the request is no sign that a { sql } value was set", async (table, action) => {
  const { options, sql, count } = await project(
    `create table users (id int primary key, note text, erased_at date);
    create table orders (id int primary key, user_id int references users, note text, erased_at timestamptz(0));
    insert into users values (1, 'Ann', '2001-02-03'); insert into orders values (1, 1, 'Ann', '2001-02-03');`,
    { ...DELETE_ALL, actions: [{ retain: "Tax law", related: "orders" }, action] },
  );
  expect(await eraseOne(options, 1)).toMatchObject({
    status: "incomplete",
    causes: [expect.stringContaining("stamped before the request")],
  });

  await sql.unsafe(`update ${table} set erased_at = null`);
  const receipt = await eraseOne(options, 1);
  expect([receipt.status, await count(`${table} where note = 'Ann'`)]).toEqual(["complete", 0]);
  expect(await eraseOne(options, 1)).toEqual(receipt);
});

test("a retained row keeps its object, also one that a deleted row names", async () => {
  const aws = await startAws();
  Object.assign(process.env, aws.env);
  try {
    const bucket = aws.s3.createBucket("files");
    bucket.put("tax", "selfie");
    const { options, ids } = await project(
      `create table users (id int primary key, name text);
      create table files (id int primary key, user_id int references users, key text, is_tax boolean);
      insert into users values (1, 'Ann');
      insert into files values (1, 1, 'tax', true), (2, 1, 'selfie', false), (3, 1, 'tax', false);`,
      {
        ...DELETE_ALL,
        actions: [
          { retain: "Tax law", related: "files", where: "is_tax" },
          { deleteObjects: { bucket: "files", key: "key" }, related: "files" },
          { delete: {}, related: "files" },
          { set: { name: null } },
        ],
      },
    );
    expect(await eraseOne(options, 1)).toMatchObject({ status: "complete" });
    expect([await ids("files"), bucket.keys()]).toEqual([[1], ["tax"]]);
  } finally {
    await aws.stop();
  }
});

test("rows that no action's where matches keep the request open, and are named", async () => {
  const { options, ids } = await project(
    `create table users (id int primary key, name text);
    create table posts (id int primary key, user_id int references users, state text);
    insert into users values (1, 'Ann'), (2, 'Bob');
    insert into posts values (1, 1, 'draft'), (2, 1, 'sold'), (3, 1, 'public'), (4, 1, null), (5, 2, 'public');`,
    {
      ...DELETE_ALL,
      actions: [
        { delete: {}, related: "posts", where: "state = 'draft'" },
        { retain: "Tax law", related: "posts", where: "state = 'sold'" },
        { set: { name: null } },
      ],
    },
  );
  const { status, causes } = await eraseOne(options, 1);
  expect([status, await ids("posts")]).toEqual(["incomplete", [2, 3, 4, 5]]);
  expect(causes).toEqual([expect.stringContaining("No action's where matches 2 rows of public.posts")]);
});
