import { status } from "../../lib/index.ts";
import { createProject } from "../cli/project.ts";
import { fileOf, items, oldItems, range, setup } from "../support/engine.ts";
import { afterFirstBatch, saying } from "../support/guarantees.ts";

const archive = [{ copy: { into: "archive" } }, "delete"];

describe.each([
  ["vacuum full items", ["delete"]],
  ["vacuum full items", archive],
  ["cluster items using backwards", archive],
])("%s during %j", (rewrite, actions) => {
  test("loses no pin and leaves no expired row", async () => {
    const db = await setup(`${items(3000, 0, "pinned bool, filler char(200) default ''")}
      create index backwards on items (id desc); create table archive (like items)`);
    const hook = afterFirstBatch(db, async () => {
      await db.sql`update items set pinned = true where id > 2990`;
      await db.sql.unsafe(rewrite);
    });
    const policy = {
      ...oldItems,
      keep: [{ where: "pinned" }],
      guard: false,
      pace: { batchSize: 500, pause: "1ms" },
      actions,
    };
    expect(await db.runWith(policy, hook)).toMatchObject({ status: "done", rows: 2990 });
    expect([hook.hasActed, await db.ids("items")]).toEqual([true, range(2991, 3000)]);
    expect(await db.ids("archive")).toEqual(actions === archive ? range(1, 2990) : []);
  });
});

test("a row that moves to a page already swept is taken in the same run", async () => {
  const db = await setup(items(3000, 0, "filler char(200) default ''"));
  const hook = afterFirstBatch(db, async () => {
    await db.sql`vacuum (index_cleanup on) items`;
    await db.sql`update items set filler = 'moved' where id between 2000 and 2020`;
    expect(await db.count("items where filler = 'moved' and ctid < '(5,0)'")).toBeGreaterThan(0);
  });
  const policy = { ...oldItems, guard: false, pace: { batchSize: 500, pause: "1ms" } };
  expect(await db.runWith(policy, hook)).toMatchObject({ status: "done", rows: 3000 });
  expect(hook.hasActed).toBe(true);
});

test.each([300, 22_000])(
  "a table of %i rows that reports no pages is emptied as leftovers, 10,000 at a time",
  async (rows) => {
    // As a distributed or compressed table does, whose rows lie elsewhere.
    const db = await setup(
      `${items(rows)} create function public.pg_relation_size(oid) returns bigint return 0`,
    );
    const database = db.connect({ connection: { search_path: "public, pg_catalog" } });
    const result = await db.run({ ...oldItems, guard: false }, { database });
    expect([result, await db.count("items")]).toMatchObject([{ status: "done", rows }, 0]);
  },
);

test("a row that stays locked makes the run behind", async () => {
  const db = await setup(items(3));
  await db.sql.begin(async (application) => {
    await application`select from items where id = 2 for update`;
    expect(await db.run(oldItems)).toMatchObject({ status: "behind", rows: 2, backlog: 1 });
  });
  expect(await db.run(oldItems)).toMatchObject({ status: "done", rows: 1 });
});

describe("blockers", () => {
  const BLOCKED = `${items(1)}
    create table invoices (id int primary key, item int references items); insert into invoices values (1, 1);
    create table payments (invoice int references invoices); insert into payments values (1);
    create table reviews (item int references items); insert into reviews values (1);`;
  const concerns = async (db) =>
    (await status({ config: fileOf(oldItems), database: db.sql })).policies[0].concerns;

  test("are all named, with the list that clears them", async () => {
    const db = await setup(BLOCKED);
    const { blocked, blockers } = await db.run(oldItems);
    expect([blocked, blockers]).toMatchObject([
      1,
      [
        { table: "invoices", with: ["invoices", "payments"] },
        { table: "reviews", with: ["reviews"] },
      ],
    ]);
    expect((await db.plan(oldItems)).blockers).toEqual(blockers);
    const actions = [{ delete: { with: blockers.flatMap((blocker) => blocker.with) } }];
    expect(await db.run({ ...oldItems, actions })).toMatchObject({ status: "done", rows: 1, blocked: 0 });
  });

  test("are a concern until the policy has got past them once", async () => {
    const db = await setup(BLOCKED);
    await db.run(oldItems);
    expect(await concerns(db)).toEqual(["blocked"]);
    await db.sql`insert into items select 2, at from items`;
    expect(await db.run(oldItems)).toMatchObject({ rows: 1, blocked: 1 });
    expect(await concerns(db)).toEqual([]);
  });

  test("are printed by run, and fail status --exit-code", async () => {
    const { cli } = await createProject(BLOCKED, ` ${JSON.stringify({ p: oldItems })}`);
    expect(await cli("run")).toMatchObject({
      code: 0,
      stdout: saying(/from invoices.*from reviews.*with:\s+\[invoices,\s+payments,\s+reviews\]/s),
    });
    expect(await cli("status", "--exit-code")).toMatchObject({ code: 1, stdout: saying(/blocked/) });
  });
});
