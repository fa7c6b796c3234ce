import { items, oldItems, setup } from "../support/engine.ts";
import { saying } from "../support/guarantees.ts";

const PEOPLE = `${items(2, 1, "email text, state text default 'on', touched timestamptz, wiped timestamptz")} update items set email = 'p' || id;`;
const setting = (set, more = {}) => ({ ...oldItems, actions: [{ set }], ...more });
const emails = (db) => db.column("select email from items order by id");

test.each([
  ["is the same when written twice", { email: { sql: "'gone-' || id" } }, {}, ["gone-1", "gone-2", "p3"]],
  [
    "reads itself, and is the same when written twice",
    { email: { sql: "upper(email)" } },
    {},
    ["P1", "P2", "p3"],
  ],
  [
    "makes the row stop matching",
    { email: { sql: "email || '!'" }, state: "off" },
    { where: "state = 'on'" },
    ["p1!", "p2!", "p3"],
  ],
  ["reads the clock beside a literal", { email: "x", touched: { sql: "now()" } }, {}, ["x", "x", "p3"]],
])("a value that %s is written once", async (_, set, more, wanted) => {
  const db = await setup(PEOPLE);
  expect([await db.run(setting(set, more)), await db.run(setting(set, more))]).toMatchObject([
    { status: "done", rows: 2 },
    { status: "done", rows: 0 },
  ]);
  expect(await emails(db)).toEqual(wanted);
});

test.each([
  { email: { sql: "md5(email)" } },
  { email: { sql: "random()::text" } },
  { touched: { sql: "now()" } },
])("%j would be written on every run, so it fails and asks for a stamp", async (set) => {
  const db = await setup(PEOPLE);
  const before = await db.snapshot();
  expect(await db.run(setting(set))).toMatchObject({
    status: "failed",
    failed: 2,
    errors: [saying(/Add a stamp/)],
  });
  expect(await db.snapshot()).toEqual(before);
});

test("a stamp that is older than the row's age does not count", async () => {
  const db = await setup(
    `${PEOPLE} update items set wiped = at + case id when 1 then interval '-1 year' else '1 day' end`,
  );
  const policy = setting({ email: { sql: "email || '!'" }, wiped: "now()" });
  await db.run(policy);
  await db.run(policy);
  expect(await emails(db)).toEqual(["p1!", "p2", "p3"]);
});

test("every row of a batch is taken out of an array that they share, and the others stay in their order", async () => {
  const db = await setup(
    `${PEOPLE} create table rooms (id int primary key, members bigint[]); insert into rooms values (1, '{9,2,3,1,NULL}'), (2, null)`,
  );
  const { runId } = await db.run({
    ...oldItems,
    undo: "1 day",
    actions: [{ set: { members: { without: "id" } }, related: "rooms", join: { members: "id" } }, "delete"],
  });
  const members = () => db.column("select members::text from rooms order by id");
  expect(await members()).toEqual(["{9,3,NULL}", null]);
  await db.restore(runId);
  expect(await members()).toEqual(["{9,2,3,1,NULL}", null]);
});

test("rows that are handed to a placeholder block nothing, and the placeholder never goes", async () => {
  const db = await setup(
    `${PEOPLE} create table pages (id int primary key, author int not null references items on delete cascade); insert into pages values (1, 1), (2, 2)`,
  );
  expect(
    await db.run({ ...oldItems, actions: [{ set: { author: 1 }, related: "pages" }, "delete"] }),
  ).toMatchObject({ status: "done", rows: 1 });
  expect([await db.ids("items"), await db.column("select author from pages")]).toEqual([
    [1, 3],
    [1, 1],
  ]);
});
