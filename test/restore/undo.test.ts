import { restore } from "../../lib/index.ts";
import { items, oldItems, setup } from "../support/engine.ts";

const CODES = `${items(2, 1, "code text unique, zone int default 7, unique (zone, code)")}
  update items set code = 'c' || id;`;
const undoable = (...actions) => ({ ...oldItems, undo: "1 day", actions });
const clear = undoable({ set: { code: null } });

const child = (action, key = "id int primary key") => `
  create table labels (${key}, code text unique references items (code) ${action});
  insert into labels select id, code from items;`;
const GRANDCHILD = `create table prints (id int primary key, code text references labels (code) on update cascade);
  insert into prints select id, code from items;`;

const SHAPES = {
  "on update cascade": [child("on update cascade"), { labels: 2 }],
  "on update set null": [child("on update set null"), { labels: 2 }],
  "on update set default": [
    `create table labels (id int primary key, code text default 'c3' references items (code) on update set default);
     insert into labels select id, code from items`,
    { labels: 2 },
  ],
  "two cascades in a chain": [child("on update cascade") + GRANDCHILD, { labels: 2, prints: 2 }],
  "set null and then a cascade": [child("on update set null") + GRANDCHILD, { labels: 2, prints: 2 }],
  "a child without a key, whose rows are alike": [
    `create table labels (code text references items (code) on update cascade);
     insert into labels select code from items, generate_series(1, 2)`,
    { labels: 4 },
  ],
  "a composite key": [
    `create table labels (id int primary key, zone int, code text,
       foreign key (zone, code) references items (zone, code) on update set null);
     insert into labels select id, zone, code from items`,
    { labels: 2 },
  ],
};

async function expectUndone(db, policy, reached) {
  const before = await db.snapshot();
  const { detail } = await db.plan(policy);
  expect(Object.fromEntries(detail.reached.map(({ table, rows }) => [table, rows]))).toEqual(reached);

  const { runId, status } = await db.run(policy);
  const after = await db.snapshot();
  expect(status).toBe("done");
  for (const table of Object.keys(reached)) expect(after[table]).not.toEqual(before[table]);

  expect(await db.restore(runId)).toMatchObject({ conflicts: 0 });
  expect(await db.snapshot()).toEqual(before);
}

describe.each([
  ["null", clear],
  ["a new value", undoable({ set: { code: { sql: "'was-' || id" }, wiped: "now()" } })],
])("a set to %s", (_, policy) => {
  test.each(Object.keys(SHAPES))("is planned and restored through %s", async (shape) => {
    const [schema, reached] = SHAPES[shape];
    await expectUndone(
      await setup(`${CODES} alter table items add wiped timestamptz; ${schema}`),
      policy,
      reached,
    );
  });
});

test("a cascade that rewrites the child's own primary key is restored", async () => {
  const db = await setup(`${CODES} alter table items add wiped timestamptz;
    create table labels (code text references items (code) on update cascade, n int, primary key (code, n));
    insert into labels select code, n from items, generate_series(1, 2) n`);
  await expectUndone(db, undoable({ set: { code: { sql: "'was-' || id" }, wiped: "now()" } }), { labels: 4 });
});

test("a delete whose set null cascades on is planned and restored", async () => {
  const db = await setup(CODES + child("on delete set null") + GRANDCHILD);
  await expectUndone(db, undoable("delete"), { labels: 2, prints: 2 });
});

test("a related set that cascades on is planned and restored", async () => {
  const db = await setup(CODES + child("") + GRANDCHILD);
  await expectUndone(db, undoable({ set: { code: null }, related: "labels" }), { labels: 2, prints: 2 });
});

test("where a stranger has taken the old value, the children are not handed to it", async () => {
  const db = await setup(CODES + child("on update cascade"));
  const { runId } = await db.run(clear);
  await db.sql`insert into items (id, at, code) values (9, now(), 'c1')`;
  expect((await db.restore(runId)).conflicts).toBeGreaterThan(0);
  expect(await db.column("select code from labels order by id")).toEqual([null, "c2", "c3"]);

  await db.sql`delete from items where id = 9`;
  expect(await db.restore(runId)).toMatchObject({ conflicts: 0 });
  expect(await db.column("select code from labels order by id")).toEqual(["c1", "c2", "c3"]);
});

test("a child that the application has pointed elsewhere stays so", async () => {
  const db = await setup(CODES + child("on update cascade"));
  const { runId } = await db.run(clear);
  await db.sql.unsafe(
    "insert into items (id, at, code) values (9, now(), 'c9'); update labels set code = 'c9' where id = 1",
  );
  expect(await db.restore(runId)).toMatchObject({ conflicts: 1 });
  expect(await db.column("select code from labels order by id")).toEqual(["c9", "c2", "c3"]);
});

test.each([["delete"], [{ set: { padded: null } }]])(
  "%j of a bpchar keeps its trailing spaces",
  async (action) => {
    const db = await setup(`${items(1, 0, "padded bpchar")} update items set padded = 'ab   '`);
    const { runId, rows } = await db.run(undoable(action));
    await db.restore(runId);
    expect([rows, await db.column("select padded from items")]).toEqual([1, ["ab   "]]);
  },
);

describe("restore", () => {
  const undoable = { ...oldItems, undo: "1 day", guard: false };
  const NOTES = `create table notes (item int references items on delete cascade);
    create index on notes (item); insert into notes select id from items;`;

  test("brings back only the keys asked for, each with its family", async () => {
    const db = await setup(items(3) + NOTES);
    const { runId } = await db.run(undoable);
    const some = (...keys) => restore({ database: db.sql, runId, keys });

    await expect(some("x")).rejects.toThrow(/cannot be a key/);
    await expect(some(1, 4)).rejects.toThrow(/no undo record for the key "4"/);
    expect((await some("01", 3)).policies).toMatchObject([{ conflicts: 0 }]);
    expect([await db.ids("items"), await db.count("notes")]).toEqual([[1, 3], 2]);
    await db.restore(runId);
    expect(await db.count("notes")).toBe(3);
  });

  test("takes no more transactions for many keys that are in use again than for a few, and tells its progress", async () => {
    async function transactionsWith(taken) {
      const db = await setup(items(400) + NOTES);
      const { runId } = await db.run(undoable);
      await db.sql`insert into items select n * 4, now() from generate_series(1, ${taken}) n`;
      let transactions = 0;
      const events = [];
      const database = db.connect({ debug: (_, text) => (transactions += text.startsWith("begin")) });
      const { policies } = await restore({ database, runId, onEvent: ({ type }) => events.push(type) });
      expect([policies[0].conflicts, await db.count("notes"), events]).toEqual([
        2 * taken,
        400 - taken,
        ["batch", "progress"],
      ]);
      return transactions;
    }
    const few = await transactionsWith(10);
    expect([await transactionsWith(100), few > 0]).toEqual([few, true]);
  });

  test("gives back rows that fill several chunks", async () => {
    const db = await setup(
      `${items(5, 0, "body text")} update items set body = repeat('"{a,\\ ' || id, 600000)`,
    );
    const digest = () => db.column("select md5(body) from items order by id");
    const before = await digest();
    const { runId } = await db.run(undoable);
    expect(await db.count("retention.undo_chunks")).toBeGreaterThan(1);
    await db.restore(runId);
    expect(await digest()).toEqual(before);
  });
});
