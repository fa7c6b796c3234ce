import { erase, plan, restore, run } from "../../lib/index.ts";
import { project } from "./support.ts";

const USERS = `create table users (id int primary key, email text); insert into users values (1, 'alice@x.org'), (2, 'bob@x.org');`;
const erasure = (...actions) => ({ table: "users", onRequest: true, identifiers: ["email"], actions });
const saving = (table, action = "delete") => ({
  policies: { saving: { table, where: "true", guard: false, undo: "1 day", actions: [action] } },
});
const statusOf = async (options) => (await erase({ ...options, keys: [1] })).receipts[0].status;

test("saved rows are known by the columns that they had, though two have swapped names", async () => {
  const db = await project(
    `${USERS} create table notes (user_id int references users on delete cascade, size int); insert into notes values (1, 2), (2, 1)`,
    erasure("delete"),
    saving("notes"),
  );
  const { runId } = await run(db.options);
  await db.sql.unsafe(`alter table notes rename size to spare; alter table notes rename user_id to size;
    alter table notes rename spare to user_id`);
  db.options.config.tables = { notes: { unrelated: ["user_id"] } };
  expect(await statusOf(db.options)).toBe("complete");
  await restore({ ...db.options, runId });
  expect(await db.column("select size from notes")).toEqual([2]);
});

test("the values of a dropped column leave the person's saved rows", async () => {
  const db = await project(
    `${USERS} create table orders (user_id int references users, address text, phone text);
    insert into orders values (1, 'here', '555-0100'), (2, 'there', '555-0200')`,
    erasure({ set: { address: null }, related: "orders" }, { set: { email: null } }),
    saving("orders"),
  );
  const { runId } = await run(db.options);
  await db.sql`alter table orders drop phone`;
  expect(await statusOf(db.options)).toBe("complete");
  await db.sql`alter table orders add phone text`;
  await restore({ ...db.options, runId });
  expect(await db.column("select phone from orders order by user_id")).toEqual([null, "555-0200"]);
});

test("an address that is only in an undo record still leads to the person's rows", async () => {
  const db = await project(
    `${USERS} create table mail (email text); insert into mail select email from users`,
    erasure({ delete: {}, related: "mail", join: { email: "email" } }, "delete"),
    saving("users", { set: { email: null } }),
  );
  await run(db.options);
  expect([await statusOf(db.options), await db.column("table mail")]).toEqual(["complete", ["bob@x.org"]]);
});

test("the search by value finds what the erasure would leave in saved rows", async () => {
  const db = await project(
    `${USERS} create table logs (user_id int references users on delete cascade, line text);
    insert into logs values (1, 'alice@x.org logged in'), (2, 'wrote to Alice@x.org'), (2, 'logged in')`,
    erasure("delete"),
    saving("logs"),
  );
  await run(db.options);
  const { policies } = await plan({ ...db.options, policies: ["erase"], key: "1", search: true });
  expect(policies[0].search).toMatchObject({
    ok: false,
    columns: [{ table: "logs (saved rows)", column: "line", rows: 1 }],
  });
});
