import { items, oldItems, setup } from "../support/engine.ts";

const undoable = { ...oldItems, undo: "1 day" };
const wiping = { ...undoable, actions: [{ set: { note: null } }] };

test("awkward values come back byte for byte, whatever the connection's settings", async () => {
  const db = await setup(`
    create type pair as (a int, b text);
    create domain short as varchar(5);
    create table items (
      id int generated always as identity primary key, at timestamptz default '2000-02-01 03:04:05.678901+05',
      twice int generated always as (id * 2) stored,
      j json, jb jsonb, f float8, r float4, n numeric, b bytea, a int[], i interval, t text, c char(5), p pair,
      d date, x bit varying, net inet, span tstzrange, s short, v tsvector);
    insert into items (j, jb, f, r, n, b, a, i, t, c, p, d, x, net, span, s, v) values
      ('{"b": 1,  "a": 2, "a": 3}', 'null', '-0', 0.1, 1.500, '\\x00ff', '[2:3]={1,NULL}', '-1 mon +2 days -00:00:03.5',
        E'tab\\t "q" \\\\ ü 😀\\n', 'a', (null, null), 'infinity', '0010', '10.0.0.1', '[2000-01-01,)', 'ab', 'a:1 b'),
      ('null', '"x"', 0.1::float8 + 0.2, 'NaN', 'NaN', '', '{}', '0', '', '', (1, 'a,"b'), '0044-03-15 BC', '', '::1/64', 'empty', '', ''),
      (null, null, null, null, null, null, null, null, 'NULL', null, null, null, null, null, null, null, null);`);
  const before = await db.snapshot();
  const database = db.connect({
    connection: { DateStyle: "SQL, DMY", IntervalStyle: "sql_standard", extra_float_digits: -3 },
  });
  const { runId } = await db.run(undoable, { database });
  expect(await db.restore(runId)).toMatchObject({ tables: [{ table: "items", inserted: 3 }], conflicts: 0 });
  expect(await db.snapshot()).toEqual(before);
});

test("restore pauses the policy, survives an added column, and can be run twice", async () => {
  const db = await setup(
    `create table items (at timestamptz); insert into items values ('2000-01-01'), ('2000-01-01');`,
  );
  const { runId } = await db.run(undoable);
  await db.sql`alter table items add column kind text not null default 'new'`;
  await db.restore(runId);
  expect(await db.restore(runId)).toMatchObject({ tables: [], conflicts: 0 });
  expect(await db.run(undoable)).toMatchObject({ status: "paused", rows: 0 });
  expect(await db.column("select kind from items")).toEqual(["new", "new"]);
});

test("a renamed column is followed, and a dropped one is a conflict until it is back", async () => {
  const db = await setup(items(1, 0, "note text default 'mine', size int default 7"));
  const { runId } = await db.run(undoable);
  await db.sql.unsafe("alter table items rename note to remark; alter table items drop size");
  expect(await db.restore(runId)).toMatchObject({
    conflicts: 1,
    conflictDetails: [expect.stringContaining('column "size" of "items" no longer exists')],
  });
  await db.sql`alter table items add size int`;
  await db.restore(runId);
  expect(await db.column("select remark || size from items")).toEqual(["mine7"]);
});

test("a newer row is not overwritten, nor handed the old one's children, until it is out of the way", async () => {
  const db =
    await setup(`${items(3)} create table notes (id int, item int references items on delete cascade);
    insert into notes select id, id from items;`);
  const { runId } = await db.run(undoable);
  await db.sql`insert into items values (2, now())`;
  expect(await db.restore(runId)).toMatchObject({
    conflicts: 2,
    conflictDetails: [expect.stringMatching(/items.* 2: .*items_pkey/)],
  });
  expect([await db.ids("items where at < now() - interval '1 day'"), await db.ids("notes")]).toEqual([
    [1, 3],
    [1, 3],
  ]);
  await db.sql`delete from items where id = 2`;
  expect(await db.restore(runId)).toMatchObject({ conflicts: 0 });
  expect(await db.ids("notes")).toEqual([1, 2, 3]);
});

test("a child that cannot come back does not keep its parent away", async () => {
  const db =
    await setup(`${items(1)} create table users (id int primary key); insert into users values (1), (2);
    create table notes (id int references users, item int references items on delete cascade);
    insert into notes values (1, 1), (2, 1);`);
  const { runId } = await db.run(undoable);
  await db.sql`delete from users where id = 1`;
  expect(await db.restore(runId)).toMatchObject({ conflicts: 1 });
  expect([await db.ids("items"), await db.ids("notes")]).toEqual([[1], [2]]);
});

test("a newer value is not overwritten, and a change to another column is no conflict", async () => {
  const db = await setup(items(3, 0, "note text default 'old', other int"));
  const { runId } = await db.run(wiping);
  await db.sql`update items set note = case id when 2 then 'newer' end, other = 1`;
  expect(await db.restore(runId)).toMatchObject({ tables: [{ reverted: 2 }], conflicts: 1 });
  expect(await db.column("select note from items order by id")).toEqual(["old", "newer", "old"]);
});

test("keyless rows that a set made alike each get a value back", async () => {
  const db = await setup(`create table items (at timestamptz, note text);
    insert into items select '2000-01-01', note from unnest(array['a', 'b', 'b']) note;`);
  await db.restore((await db.run(wiping)).runId);
  expect(await db.column("select note from items order by 1")).toEqual(["a", "b", "b"]);
});

test("references that were set to a default, and related rows that were set, come back", async () => {
  const db = await setup(`${items(1, 1)}
    create table links (id int primary key, item int default 2 references items on delete set default, seen timestamptz);
    insert into links values (1, 1), (2, 2);`);
  const before = await db.snapshot();
  const { runId } = await db.run({
    ...undoable,
    actions: [{ set: { seen: "now()" }, related: "links" }, "delete"],
  });
  expect(await db.ids("links where item = 2 and seen is not null")).toEqual([1]);
  await db.restore(runId);
  expect(await db.snapshot()).toEqual(before);
});

test("a tombstone that was there before the run stays", async () => {
  const db = await setup(
    `${items(2)} create table tombstones (id int primary key); insert into tombstones values (2);`,
  );
  const { runId } = await db.run({
    ...undoable,
    actions: [{ copy: { into: "tombstones", columns: { id: "id" } } }, "delete"],
  });
  await db.restore(runId);
  expect([await db.ids("items"), await db.ids("tombstones")]).toEqual([[1, 2], [2]]);
});

test("undo records expire, and old runs after them", async () => {
  const db = await setup(items(2));
  const { runId } = await db.run(undoable);
  await db.sql`update retention.runs set started_at = now() - interval '91 days'`;
  await db.run(undoable);
  expect(await db.count("retention.undo_chunks, unnest(roots)")).toBe(2);

  await db.sql`update retention.undo_changes set expires_at = now()`;
  await expect(db.restore(runId)).rejects.toThrow(/no undo records/);
  await db.run(undoable);
  expect([
    await db.count("retention.undo_chunks, unnest(roots)"),
    await db.count(`retention.runs where id = '${runId}'`),
  ]).toEqual([0, 0]);
});

test("with undo off, no copy of a row is kept", async () => {
  const db = await setup(items(3, 0, "note text default 'ann@example.com'"));
  const { runId } = await db.run({ ...oldItems, pace: { batchSize: 1 } });
  const [stored] = await db.column("select schema_to_xml('retention', true, false, '')::text");
  expect(stored).toContain(runId);
  expect(stored).not.toContain("ann@");
  await expect(db.restore(runId)).rejects.toThrow(/"undo" was off/);
});

test("a grandchild is not handed to a newer row that has its parent's key", async () => {
  const db = await setup(`${items(1, 1)}
    create table sites (id text primary key, item int references items on delete cascade);
    create table secrets (site text references sites on delete cascade);
    insert into sites values ('shop', 1); insert into secrets values ('shop');`);
  const { runId } = await db.run(undoable);
  await db.sql`insert into sites values ('shop', 2)`;
  expect(await db.restore(runId)).toMatchObject({ conflicts: 2 });
  expect([await db.ids("items"), await db.count("secrets")]).toEqual([[1, 2], 0]);
});

test("a keyless row with two references to a deleted row gets both back", async () => {
  const db = await setup(`${items(1, 1)}
    create table links (a int references items on delete set null, b int references items on delete set null);
    insert into links values (1, 1), (1, 2), (2, 1);`);
  const before = await db.snapshot();
  await db.restore((await db.run(undoable)).runId);
  expect(await db.snapshot()).toEqual(before);
});

test("nor is a row that went in another batch", async () => {
  const db = await setup(
    `${items(2, 0, "parent int references items")} update items set parent = 1 where id = 2;`,
  );
  const { runId } = await db.run(undoable);
  await db.sql`insert into items values (1, now())`;
  expect(await db.restore(runId)).toMatchObject({ conflicts: 2 });
  expect(await db.ids("items")).toEqual([1]);
});

test("a copy that a newer row hangs on is not withdrawn", async () => {
  const db = await setup(`${items(2)} create table archive (id int primary key);
    create table notes (id int references archive on delete cascade);`);
  const { runId } = await db.run({
    ...undoable,
    actions: [{ copy: { into: "archive", columns: { id: "id" } } }, "delete"],
  });
  await db.sql`insert into notes values (2)`;
  expect(await db.restore(runId)).toMatchObject({ conflicts: 1 });
  expect([await db.ids("items"), await db.ids("notes")]).toEqual([[1, 2], [2]]);
});
