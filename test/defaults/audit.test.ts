import { approve } from "../../lib/index.ts";
import { setup } from "../support/engine.ts";
import { afterFirstBatch, OLD, PINNED, saying, tenants, WITH_ALL } from "../support/guarantees.ts";
import { expiring, project, trigger } from "./support.ts";

const children = (count, parents = 1) => `
  create table lists (id int primary key, at timestamptz); insert into lists select n, ${OLD} from generate_series(1, ${parents}) n;
  create table notes (id int primary key, list int references lists on delete cascade); create index on notes (list);
  insert into notes select n, 1 + n % ${parents} from generate_series(1, ${count}) n;`;

const swept = (count) => `${children(1)} create table tags (id int primary key, pinned bool);
  insert into tags select generate_series(1, ${count}); analyze;
  ${trigger("after delete", "lists", "delete from tags; return null;")}`;

const p = expiring("lists");

test("a trigger's delete and insert in a partitioned table do not pass for a row that has moved", async () => {
  const db =
    await project(`create table lists (id int, part int, at timestamptz, body text, pinned bool) partition by list (part);
    create table lists_1 partition of lists default; insert into lists values (1, 1, ${OLD}, 'a', false), (2, 1, now(), 'b', true);
    ${trigger("after update", "lists", "delete from lists where id = 2; insert into lists (id) values (3); return null;")}`);
  const policy = expiring("lists", { actions: [{ set: { body: null } }] });
  await db.runFile({ p: policy }, { top: { tables: { lists: { keep: { where: "pinned" } } } } });
  expect(await db.ids("lists")).toEqual([1, 2]);
});

test("a run reports what cascades, foreign keys and triggers did, even in tables that its role may not read", async () => {
  const db = await project(`${children(37)}
    create table links (id int, list int references lists on delete set null); insert into links values (1, 1), (2, 1);
    create table log (id int); ${trigger("after delete", "lists", "insert into log values (old.id); return null;")}
    alter function meddle security definer;`);

  expect(
    await db.run(p, { database: await db.role("grant select, update, delete on lists to :role") }),
  ).toMatchObject({
    rows: 1,
    alsoDeleted: [{ table: "notes", rows: 37 }],
    alsoUpdated: [{ table: "links", rows: 2 }],
    alsoInserted: [{ table: "log", rows: 1 }],
  });
});

test("the default guard holds a cascade that would empty a large table, before any row goes", async () => {
  const db = await project(children(1_500, 100));
  const { runId, p: held } = await db.runFile({ p });

  expect(held).toMatchObject({
    status: "held",
    rows: 0,
    holds: [{ table: "notes", matched: 1_500, limit: 1_000 }],
  });
  await approve(db.options({ p }, { runId }));
  expect(await db.count("notes")).toBe(0);
});

test("what a trigger deletes is drawn from the guard's budget, and an approval lets it go", async () => {
  const db = await project(swept(1_500));
  const { runId, p: held } = await db.runFile({ p });

  expect(held).toMatchObject({ status: "held", holds: [{ table: "tags", matched: 1_500 }] });
  expect(await db.count("tags")).toBe(1_500);
  expect((await approve(db.options({ p }, { runId }))).policies[0].alsoDeleted).toContainEqual({
    table: "tags",
    rows: 1_500,
  });
});

test("a family is not taken apart if the guard will hold what its parent's trigger deletes", async () => {
  const db = await project(`${swept(1_500)} insert into notes select generate_series(2, 40), 1;`);
  const gradual = expiring("lists", { actions: [{ delete: { gradually: true } }], pace: { batchSize: 5 } });

  expect((await db.runFile({ p: gradual })).p).toMatchObject({ status: "held", holds: [{ table: "tags" }] });
  expect([await db.count("notes"), await db.count("tags")]).toEqual([40, 1_500]);
});

test.each([
  ["a trigger refuses", "int", trigger("after update", "links", "raise exception 'no';")],
  ["a column may not be null", "int not null", ""],
])("a family is not taken apart if its SET NULL fails because %s", async (_, type, more) => {
  const db =
    await project(`${children(40)} create table links (list ${type} references lists on delete set null);
    insert into links values (1); ${more}`);
  const gradual = expiring("lists", { actions: [{ delete: { gradually: true } }], pace: { batchSize: 5 } });

  expect((await db.runFile({ p: gradual })).p).toMatchObject({ status: "failed", rows: 0 });
  expect(await db.count("notes")).toBe(40);
});

test("a family that has begun to go is finished, though another batch has used up the guard's budget", async () => {
  const db = await project(`${swept(600)} insert into notes select generate_series(2, 40), 1;`);
  const gradual = expiring("lists", { actions: [{ delete: { gradually: true } }], pace: { batchSize: 5 } });
  async function spendPartWay(statement) {
    if (!/skip locked/.test(statement) || (await db.count("notes")) === 40) return;
    await db.sql`insert into retention.budgets (run_id, policy, group_values, matched, size, allowed, spent, held)
      select id, 'p', 'table tags', 900, 1500, 1000, 900, false from retention.runs
      on conflict do nothing`;
  }

  expect(await db.runWith(gradual, spendPartWay)).toMatchObject({ status: "done", rows: 1 });
  expect(await db.column("select max(spent)::int from retention.budgets")).toEqual([1_500]);
});

test("the guard judges what a family's parts delete beyond its rehearsal", async () => {
  // When the whole family goes at once, this trigger finds no parent and deletes nothing.
  const db = await project(`${children(40)} create table tags (note int);
    insert into tags select 1 + n % 40 from generate_series(1, 4000) n; analyze;
    ${trigger("after delete", "notes", "delete from tags using lists where lists.id = old.list and note = old.id; return null;")}`);
  const gradual = expiring("lists", { actions: [{ delete: { gradually: true } }], pace: { batchSize: 5 } });

  expect((await db.runFile({ p: gradual })).p.holds).toMatchObject([{ table: "tags" }]);
  expect(await db.count("tags")).toBe(2_000);
});

test("an approval stands when the run is then held for another table", async () => {
  const db = await project(`${swept(1_500)} insert into notes select generate_series(2, 1500), 1; analyze`);
  const { runId, p: first } = await db.runFile({ p });
  const approved = async () => (await approve(db.options({ p }, { runId }))).policies[0];

  expect([first, await approved(), await approved()]).toMatchObject([
    { holds: [{ table: "notes" }] },
    { holds: [{ table: "tags" }] },
    { status: "done", rows: 1 },
  ]);
});

test("a row fails if its trigger deletes from a table with a keep rule", async () => {
  const db = await project(swept(2));
  const report = await db.runFile({ p }, { top: { tables: { tags: PINNED } } });

  expect(report.p).toMatchObject({ status: "failed", errors: [saying(/deletes rows of "tags"/)] });
  expect(await db.count("tags")).toBe(2);
});

test("with undo, a trigger may delete only from a derived table", async () => {
  const db = await project(swept(2));
  const file = { p: { ...p, undo: "1 day" } };

  expect((await db.runFile(file)).p.errors).toEqual([saying(/tags: \{ derived: true \}/)]);
  expect(await db.count("tags")).toBe(2);
  expect((await db.runFile(file, { top: { tables: { tags: { derived: true } } } })).p.rows).toBe(1);
});

test("a row fails if a disabled foreign key would leave its children behind", async () => {
  const db = await project(`${children(2)} alter table lists disable trigger all;`);

  expect((await db.run(p)).errors).toEqual([saying(/rows of "notes" that should go with it stayed/)]);
  expect(await db.ids("lists")).toEqual([1]);
});

test("a history row that the delete's own trigger writes goes with its declared parent", async () => {
  const db = await project(`${children(0)} create table versions (list int); insert into versions values (1);
    ${trigger("after delete", "lists", "insert into versions values (old.id); return null;")}`);
  const top = { tables: { versions: { belongsTo: { table: "lists", join: { list: "id" } } } } };

  expect((await db.runFile({ p: { ...p, actions: [WITH_ALL] } }, { top })).p.status).toBe("done");
  expect(await db.count("versions")).toBe(0);
});

test("a migration between two batches is seen: the undo record has its column and its cascade", async () => {
  const db = await project(
    `${children(0, 4)} create table pins (id int primary key, list int); insert into pins values (1, 4);`,
  );
  const migrate = () =>
    db.sql.unsafe(
      "alter table lists add title text default 'a'; alter table lists alter title drop default; alter table pins add foreign key (list) references lists on delete cascade",
    );
  const { runId, rows } = await db.runWith(
    { ...p, undo: "1 day", pace: { batchSize: 2 } },
    afterFirstBatch(db, migrate),
  );

  expect([rows, await db.count("pins")]).toEqual([4, 0]);
  await db.restore(runId);
  expect([await db.column("select title from lists where id = 4"), await db.ids("pins")]).toEqual([
    ["a"],
    [1],
  ]);
});

test("a protection with no foreign key wins if it was written before the batch began", async () => {
  const db = await project(`${children(0)} create table stars (list int);`);
  const writer = await db.connect({ max: 1 }).reserve();
  await writer.unsafe("begin; insert into stars values (1)");
  let looks = 0;
  const commitLate = async (statement) =>
    statement.includes("pg_locks") && ++looks === 3 && writer.unsafe("commit");

  expect(
    await db.runWith({ ...p, keep: [{ related: "stars", join: { list: "id" } }] }, commitLate),
  ).toMatchObject({ rows: 0 });
  expect([looks >= 3, await db.ids("lists")]).toEqual([true, [1]]);
});

test("a kept child that arrives is seen, though an earlier action has removed another", async () => {
  const db = await setup(
    `${children(0)} create table tags (id int primary key, list int, pinned bool, old bool); insert into tags values (1, 1, false, true);`,
    { tables: { tags: { ...PINNED, belongsTo: { table: "lists", join: { list: "id" } } } } },
  );
  let hasArrived = false;
  async function arrive(statement) {
    if (hasArrived || !statement.includes("hasGrown")) return;
    hasArrived = true;
    await db.sql`insert into tags values (2, 1, true, false)`;
  }

  await db.runWith({ ...p, actions: [{ delete: {}, related: "tags", where: "old" }, WITH_ALL] }, arrive);
  expect([await db.ids("lists"), await db.column("select id from tags where pinned")]).toEqual([[1], [2]]);
});

test("a run is refused where the server counts nothing", async () => {
  const db = await project(children(1));
  const { errors } = await db.run(p, { database: db.connect({ connection: { track_counts: "off" } }) });

  expect(errors).toEqual([saying(/track_counts is off/)]);
});

describe("gradually takes no child of a row that will not go", () => {
  const gradual = { ...p, pace: { batchSize: 5 }, actions: [{ delete: { gradually: true } }] };

  test.each([
    ["a trigger refuses the row", trigger("after delete", "lists", "raise exception 'hold';")],
    [
      "a child's trigger makes the row new again",
      trigger("after delete", "notes", "update lists set at = now(); return null;"),
    ],
  ])("%s", async (_, meddling) => {
    const db = await project(children(20) + meddling);
    expect([(await db.run(gradual)).status, await db.count("notes")]).toEqual(["failed", 20]);
  });

  test("a copy that reads the family is refused", async () => {
    const db = await project(`${children(20)} create table totals (notes int);`);
    const copy = { into: "totals", columns: { notes: "(select count(*) from notes where list = lists.id)" } };
    expect(await db.refusals({ p: { ...gradual, actions: [{ copy }, ...gradual.actions] } })).toMatch(
      /reads "notes"/,
    );
  });

  test("a row that leaves the family half-way is reported", async () => {
    const db = await project(tenants({ albums: 1, photos: 20, onDelete: "cascade" }));
    async function move() {
      if ((await db.count("photos")) < 21)
        await db.sql`update albums set tenant = 2 where id in (select id from albums for update skip locked)`;
    }
    const { errors } = await db.runWith({ ...gradual, table: "tenants" }, move);
    expect(errors).toEqual([saying(/id = 1 of "albums" is partly deleted/)]);
  });
});
