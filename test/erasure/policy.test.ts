import { expect, test } from "@jest/globals";
import { parse } from "yaml";
import { parsePolicyObject } from "../../lib/actions/index.ts";
import { check, plan, run } from "../../lib/index.ts";
import { ANONYMISE, DELETE_ALL, project, SHOP } from "./support.ts";

const errorsOf = async (options) =>
  (await check(options)).problems.filter(({ severity }) => severity === "error");

test.each([
  [{ where: "true" }, "where does not go with onRequest"],
  [{ expire: { at: "at" } }, "expire does not go with onRequest"],
  [{ undo: "1 day" }, "undo does not go with onRequest: an erasure must leave no copy."],
  [{ groupBy: "id" }, "groupBy does not go with onRequest"],
  [{ actions: [{ retain: "Law", related: "a" }] }, "only retain"],
  [{ actions: [{ retain: "Law" }, "delete"] }, "needs related"],
  [
    { onRequest: false, where: "true", actions: [{ retain: "Law", related: "a" }, "delete"] },
    "with onRequest",
  ],
])("refuses %j", (change, message) => {
  expect(() => parsePolicyObject({ policies: { p: { ...DELETE_ALL, ...change } } })).toThrow(message);
});

test("a run, even with its guard lifted, takes no row that nobody has asked for", async () => {
  const { options, snapshot } = await project(SHOP, DELETE_ALL);
  const before = await snapshot();

  expect((await plan(options)).policies).toMatchObject([{ status: "done", rows: 0 }]);
  expect((await run({ ...options, approve: true })).policies).toMatchObject([{ status: "done", rows: 0 }]);
  expect(await snapshot()).toEqual(before);
});

test("names every undecided link and lookalike, with lines that mend the policy when pasted", async () => {
  const { options } = await project(
    `${SHOP}
    alter table users add invited_by int references users;
    create table messages (sender int not null references users, "Recipient" int references users);
    create table "Audit Log" ("userId" bigint, "Invited-By" int, id int);
    create table events (users_id text, user_id uuid, author_id int references posts);
    create table visits (author_id int not null) partition by list (author_id);
    create table visits_1 partition of visits default;`,
    { table: "users", onRequest: true, actions: [{ set: { name: null } }] },
  );

  const [links, lookalikes, others] = await errorsOf(options);
  expect(links.message).toMatch(
    /^invoices.user_id, messages.Recipient, messages.sender and 3 more refer to "users"/,
  );
  expect(parse(links.remedy)).toEqual([
    { delete: { with: "all" }, related: "invoices" },
    { set: { Recipient: null }, related: "messages", join: { Recipient: "id" } },
    { delete: { with: "all" }, related: "messages", join: { sender: "id" } },
    { delete: { with: "all" }, related: "orders" },
    { delete: { with: "all" }, related: "posts" },
    { set: { invited_by: null }, related: "users", join: { invited_by: "id" } },
  ]);
  expect(lookalikes.message).toMatch(
    /^Audit Log.Invited-By, Audit Log.userId and visits.author_id are named like/,
  );
  expect(lookalikes.remedy).toContain("# visits: { unrelated: [author_id] }");
  expect(others.remedy).toBe(
    "events: { belongsTo: [{ table: users, join: { users_id: id } }], unrelated: [user_id] }",
  );

  options.config.tables = parse(others.remedy);
  for (const { remedy } of await errorsOf(options))
    options.config.policies.erase.actions.unshift(...parse(remedy));
  expect(await errorsOf(options)).toEqual([]);
});

test("a migration that adds a lookalike fails check, and refuses a run, until it is called unrelated", async () => {
  const { options, sql } = await project(SHOP, ANONYMISE);
  expect(await errorsOf(options)).toEqual([]);

  await sql`create table imports (user_id int)`;
  expect((await check(options)).ok).toBe(false);
  expect((await run(options)).policies).toMatchObject([{ status: "refused" }]);

  options.config.tables = { imports: { unrelated: ["user_id"] } };
  expect(await errorsOf(options)).toEqual([]);
});

test("the row's own delete decides the keys that cascade or set null, and those that with follows", async () => {
  const { options } = await project(
    `create table users (id int primary key);
    create table profiles (id int primary key references users on delete cascade);
    create table a (user_id int references users on delete set null);
    create table b (user_id int references users);
    create table c (id int, user_id int references users);`,
    {
      ...DELETE_ALL,
      actions: [{ delete: { with: ["b"] } }, { delete: {}, related: "c", if: false }].reverse(),
    },
  );
  expect(await errorsOf(options)).toMatchObject([{ message: expect.stringMatching(/^c.user_id refers to/) }]);
});

test("refuses to retain rows whose foreign key would take them, or block the delete", async () => {
  const actions = [{ retain: "Tax law", related: "invoices" }, ...DELETE_ALL.actions];
  const { options } = await project(SHOP, { ...DELETE_ALL, actions });
  expect(await errorsOf(options)).toMatchObject([
    { message: expect.stringContaining("invoices_user_id_fkey") },
  ]);
});
