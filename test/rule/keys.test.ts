import { items, oldItems, range, setup } from "../support/engine.ts";

/** Both must report the same. */
async function planAndRun(db, policy, expected) {
  expect(await db.plan(policy)).toMatchObject(expected);
  expect(await db.run(policy)).toMatchObject(expected);
}

test("a parent with a child behind a restricting key is blocked, and the others go", async () => {
  const db = await setup(
    `${items(4)} create table invoices (item int references items); insert into invoices values (2);`,
  );
  const blockers = [{ table: "invoices", key: "invoices_item_fkey", rows: 1 }];
  await planAndRun(db, oldItems, { status: "done", rows: 3, blocked: 1, failed: 0, blockers });
  expect(await db.ids("items")).toEqual([2]);
});

const ALBUMS = `${items(3)}
  create table photos (id int primary key, item int references items on delete cascade);
  create table faces (id int primary key, photo int references photos on delete restrict);
  insert into photos select id, id from items; insert into faces values (1, 2);`;

test("so is one whose restricting key is below a cascade", async () => {
  const db = await setup(ALBUMS);
  expect((await db.plan(oldItems)).detail.reached).toEqual([{ table: "photos", effect: "delete", rows: 2 }]);
  await planAndRun(db, oldItems, { rows: 2, blockers: [{ table: "faces", rows: 1 }] });
});

test("`with` takes the descendants too", async () => {
  const db = await setup(ALBUMS);
  await planAndRun(db, { ...oldItems, actions: [{ delete: { with: ["faces"] } }] }, { rows: 3, blocked: 0 });
  expect(await db.count("faces")).toBe(0);
});

test("`with` copes with tables that point at each other, and with a counter trigger", async () => {
  const db = await setup(`${items(2, 1, "cover int, photos int default 1")}
    create table photos (id int primary key, item int not null references items on delete restrict);
    insert into photos select id, id from items; update items set cover = id;
    alter table items add foreign key (cover) references photos on delete restrict;
    create function recount() returns trigger language plpgsql as
      $$ begin update items set photos = photos - 1 where id = old.item; return null; end $$;
    create trigger recount after delete on photos for each row execute function recount();`);
  const before = await db.snapshot();
  const result = await db.run({ ...oldItems, undo: "1 day", actions: [{ delete: { with: "photos" } }] });
  expect(result).toMatchObject({ status: "done", rows: 2 });
  expect([await db.ids("items"), await db.ids("photos")]).toEqual([[3], [3]]);
  await db.restore(result.runId);
  expect(await db.snapshot()).toEqual(before);
});

test("`with` does not follow a mere mention into another row's children", async () => {
  const db = await setup(`${items(1, 1)}
    create table photos (id int, item int references items, copied_from int references items on delete set null);
    insert into photos values (1, 1, null), (2, 2, 1);`);
  await db.run({ ...oldItems, actions: [{ delete: { with: "photos" } }] });
  expect(await db.ids("photos where copied_from is null")).toEqual([2]);
});

test("a restricting child that the same cascade takes blocks nothing", async () => {
  const db = await setup(`${items(2)}
    create table photos (id int primary key, item int references items on delete cascade);
    create table tags (item int references items on delete cascade, photo int references photos);
    insert into photos values (1, 1), (2, 2); insert into tags values (1, 1), (null, 2);`);
  await planAndRun(db, oldItems, { rows: 1, blocked: 1 });
  expect(await db.ids("items")).toEqual([2]);
});

test.each([[{ where: "pinned" }], [{ related: "marks" }], [{ newest: 1 }]])(
  "a cascade within the table never takes a row that %j keeps",
  async (keep) => {
    const db = await setup(`${items(5, 0, "pinned bool, parent int references items on delete cascade")}
      create table marks (item int references items on delete cascade);
      update items set parent = id - 1 where id in (4, 5); update items set pinned = true where id = 5;
      insert into marks values (5);`);
    await planAndRun(
      db,
      { ...oldItems, keep: [keep] },
      { status: "done", rows: 2, blockers: [{ table: "items", rows: 2 }] },
    );
    expect(await db.ids("items")).toEqual([3, 4, 5]);
  },
);

test.each([1, 100])("rows that restrict each other drain in one run, in batches of %i", async (batchSize) => {
  const db = await setup(`${items(6, 1, "parent int references items")}
    update items set parent = id - 1 where id in (2, 3, 4, 6, 7);`);
  await planAndRun(db, { ...oldItems, pace: { batchSize } }, { status: "done", rows: 4, blocked: 2 });
  expect(await db.ids("items")).toEqual([5, 6, 7]);
});

describe("expired rows that the run itself moves still go", () => {
  const threads = `${items(6000, 0, "parent int references items on delete set null")}
    create index on items (parent); create table marks (item int references items on delete cascade);`;
  const ROOM = [
    ["past the table's end", "update items set parent = id - 600 where id > 600", "vacuum full items"],
    [
      "to pages already swept",
      "delete from items where id between 2 and 3000; update items set parent = 3001 where id > 5000",
      "vacuum items",
    ],
  ];

  describe.each(ROOM)("%s", (_, link, vacuum) => {
    test.each([{}, { keep: [{ related: "marks" }] }, { undo: "1 day" }])("with %j", async (rest) => {
      const db = await setup(threads + link);
      await db.sql.unsafe(vacuum);
      const rows = await db.count("items");
      await planAndRun(db, { ...oldItems, guard: false, ...rest }, { status: "done", rows });
      expect(await db.count("items")).toBe(0);
    });
  });

  test("to a page already swept, where no row looks busy and so earns another pass", async () => {
    const db = await setup(`${threads} update items set parent = 1 where id between 5001 and 5050`);
    // Leaves room in the first page, and none in the replies' own.
    await db.sql.unsafe("cluster items using items_pkey; delete from items where id between 2 and 100");
    await db.sql.unsafe("vacuum items");
    await planAndRun(db, { ...oldItems, guard: false }, { status: "done", rows: 5901 });
    expect(await db.count("items")).toBe(0);
  });
});

const markReplies = { set: { seen: true }, related: "items", join: { parent: "id" } };
test.each([
  [2, "leave each other alone", "", {}],
  [1, "block each other", "references items", {}],
  [1, "move each other by a key", "references items on delete set null", {}],
  [1, "move each other by an action", "", { actions: [markReplies, "delete"] }],
])("a long table gets %i job(s) where its rows %s", async (jobs, _, key, rest) => {
  // One row to a page.
  const db = await setup(`${items(2100, 0, `seen bool, pad char(500) default '', parent int ${key}`)}
    create index on items (parent);
    alter table items set (fillfactor = 10); cluster items using items_pkey`);
  expect(await db.run({ ...oldItems, guard: false, ...rest })).toMatchObject({ status: "done", rows: 2100 });
  expect(await db.count("retention.jobs")).toBe(jobs);
});

test("blocked rows do not use up a cap", async () => {
  const db = await setup(`${items(10)} create table invoices (item int references items);
    insert into invoices select generate_series(1, 5);`);
  await planAndRun(db, { ...oldItems, pace: { rowsPerRun: 3 } }, { status: "behind", rows: 3, blocked: 5 });
  expect(await db.ids("items")).toEqual([...range(1, 5), 9, 10]);
});

test("a live row at the same ctid of another partition stays", async () => {
  for (const extra of [{}, { undo: "1 day" }, { pace: { batchSize: 1 } }]) {
    const db = await setup(`
      create table items (id int, at timestamptz) partition by list (id);
      create table one partition of items for values in (1); create table two partition of items for values in (2);
      insert into items values (1, '2000-01-01'), (2, now());`);
    expect(await db.run({ ...oldItems, ...extra })).toMatchObject({ rows: 1 });
    expect(await db.ids("items")).toEqual([2]);
  }
});

test("a key on the partitioned table blocks a policy on one partition", async () => {
  const db = await setup(`
    create table events (id int primary key, at timestamptz) partition by range (id);
    create table items partition of events for values from (0) to (10);
    create table invoices (event int references events);
    insert into events values (1, '2000-01-01'), (2, '2000-01-01'); insert into invoices values (2);`);
  await planAndRun(db, oldItems, { rows: 1, blocked: 1 });
});

test("inheritance children expire with their parent, and go back to their own table", async () => {
  const db = await setup(`${items(1, 1)}
    create table special (extra text) inherits (items);
    insert into special values (1, now(), 'live twin'), (2, '2000-01-01', 'old twin');`);
  const before = await db.snapshot();
  const { runId, errors } = await db.run({ ...oldItems, undo: "1 day" });
  expect(errors).toEqual([]);
  expect([await db.ids("only items"), await db.ids("special")]).toEqual([[2], [1]]);
  await db.restore(runId);
  expect(await db.snapshot()).toEqual(before);
});

const copied = [{ copy: { into: "archive", columns: { id: "id" } } }, "delete"];

test.each([1, 100])(
  "a cascade within the table skips no expired row's copy, in batches of %i",
  async (batchSize) => {
    const db =
      await setup(`${items(5, 0, "parent int references items on delete cascade")} create table archive (id int);
    update items set parent = greatest(id - 1, 1) where id < 5;`);
    await planAndRun(
      db,
      { ...oldItems, actions: copied, pace: { batchSize } },
      { status: "done", rows: 5, blocked: 0 },
    );
    expect(await db.ids("archive")).toEqual(range(1, 5));
  },
);

test("`with` does not follow a key within a listed table into a live row's children", async () => {
  const db = await setup(`${items(2, 1)}
    create table photos (id int primary key, item int references items, duplicate_of int references photos);
    insert into photos values (1, 1, null), (2, 1, 1), (3, 2, null), (4, 3, 3);`);
  await planAndRun(db, { ...oldItems, actions: [{ delete: { with: "photos" } }] }, { rows: 1, blocked: 1 });
  expect(await db.ids("photos")).toEqual([3, 4]);
});

test("`with` refuses to guess between two keys that set null", async () => {
  const db = await setup(`${items(1)} create table photos
    (copied_from int references items on delete set null, item int references items on delete set null);`);
  const result = await db.run({ ...oldItems, actions: [{ delete: { with: "photos" } }] });
  expect(result).toMatchObject({ status: "refused", errors: [expect.stringContaining("cannot tell")] });
});

test("a delete that PostgreSQL refuses only for the order of its cascades is reported", async () => {
  const db = await setup(`${items(1)}
    create table labels (id int primary key, item int references items on delete cascade);
    create table boards (id int primary key, item int references items on delete cascade);
    create table cards (board int references boards on delete cascade, label int references labels);
    insert into labels values (1, 1); insert into boards values (1, 1); insert into cards values (1, 1);`);
  expect(await db.run(oldItems)).toMatchObject({
    status: "failed",
    errors: [expect.stringContaining("cards_label_fkey")],
  });
  expect(await db.run({ ...oldItems, actions: [{ delete: { with: "cards" } }] })).toMatchObject({ rows: 1 });
});

test("a live row with the same key in an inheritance child stays", async () => {
  const db = await setup(`${items(0)} create table special () inherits (items); create table archive (id int);
    insert into special values (1, '2000-01-01'), (1, now());`);
  expect(await db.run({ ...oldItems, actions: copied })).toMatchObject({ rows: 1 });
  expect(await db.count("items where at > '2001-01-01'")).toBe(1);
});

test("a restricting key that an earlier action clears blocks nothing", async () => {
  const db = await setup(
    `${items(2)} create table invoices (item int references items); insert into invoices values (2);`,
  );
  await planAndRun(
    db,
    { ...oldItems, actions: [{ set: { item: null }, related: "invoices" }, "delete"] },
    { rows: 2 },
  );
  expect(await db.count("invoices where item is null")).toBe(1);
});
