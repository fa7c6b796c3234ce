import { setTimeout as sleep } from "node:timers/promises";
import { restore, run } from "../../lib/index.ts";
import { items, oldItems, setup } from "../support/engine.ts";
import { oldTenants, saying, tenants, WITH_ALL } from "../support/guarantees.ts";

const undoable = (more = {}) => ({ ...oldItems, undo: "1 day", ...more });
const trigger = (
  when,
  table,
  body,
) => `create function on_${table}() returns trigger language plpgsql as $$ begin ${body}; return new; end $$;
  create trigger on_${table} ${when} on ${table} for each row execute function on_${table}();`;

test.each([
  [
    "hashes a password on the way in",
    `${items(2, 0, "secret text default 'hash'")} ${trigger("before insert", "items", "new.secret := md5(new.secret)")}`,
  ],
  [
    "adds each child to its parent's balance",
    `${items(2, 0, "balance int default 5")} create table entries (id int primary key, item_id int references items on delete cascade, amount int);
    insert into entries values (1, 1, 5); ${trigger("after insert", "entries", "update items set balance = balance + new.amount where id = new.item_id")}`,
  ],
  [
    "gives a new row default children",
    `${items(2)} create table settings (item_id int references items on delete cascade, theme text); insert into settings values (1, 'dark');
    ${trigger("after insert", "items", "insert into settings values (new.id, 'light')")}`,
  ],
  [
    "fills another table that was saved",
    `${items(1)} create table liked (id serial primary key, item_id int references items on delete cascade, vote_id int unique);
    create table votes (id int primary key, item_id int references items on delete cascade);
    ${trigger("after insert", "votes", "insert into liked (item_id, vote_id) values (new.item_id, new.id)")} insert into votes values (1, 1)`,
  ],
  [
    "is deferred, and resets a column",
    `${items(1, 0, "status text default 'shipped'")}
    ${trigger("after insert", "items", "update items set status = 'new' where id = new.id").replace(/trigger on_items (.*) for each/, "constraint trigger on_items $1 deferrable for each")}`,
  ],
])("rows come back exactly though a trigger %s", async (_, schema) => {
  const db = await setup(schema);
  const before = await db.snapshot();
  const { runId } = await db.run(undoable());
  expect((await restore({ database: db.url, runId })).ok).toBe(true);
  expect(await db.snapshot()).toEqual(before);
});

test.each([
  ["insert", "before insert", ["delete"]],
  ["update", "after update", [{ set: { note: null } }]],
])(
  "a trigger on %s that would delete a live row of the same table makes a conflict",
  async (_, when, actions) => {
    const db = await setup(items(1, 1, "note text default 'x'"));
    const { runId } = await db.run(undoable({ actions }));
    await db.sql.unsafe(trigger(when, "items", "delete from items where id = 2"));
    expect((await db.restore(runId)).conflictDetails).toEqual([
      saying(/a trigger would delete rows of "items"/),
    ]);
    expect(await db.count("items where id = 2")).toBe(1);
  },
);

test("a row that cannot be made exact is a conflict, and its record is kept", async () => {
  const db = await setup(
    `${items(1, 0, "secret text default 'hash'")} ${trigger("before insert or update", "items", "new.secret := md5(new.secret)")}`,
  );
  const url = await db.role("grant all on items to :role");
  const { runId } = await db.run(undoable(), { database: url });
  expect(await restore({ database: url, runId })).toMatchObject({
    ok: false,
    policies: [{ conflicts: 1, conflictDetails: [saying(/keeps changing "secret"/)] }],
  });
  expect(await db.count("items")).toBe(0);

  await db.sql`alter table items disable trigger on_items`;
  await restore({ database: url, runId });
  expect(await db.column("select secret from items")).toEqual(["hash"]);
});

test("a family is not given to a stranger who has its parent's key by now, and the others come back", async () => {
  const db = await setup(tenants({ old: 2 }));
  const { runId } = await db.run({ ...oldTenants(WITH_ALL), undo: "1 day" });
  await db.sql`insert into tenants values (1, now())`;
  expect((await restore({ database: db.url, runId })).ok).toBe(false);
  expect(await db.column("select distinct tenant from albums order by 1")).toEqual([2, 3]);
});

test("it brings the parent that a later run took, and pauses that policy too", async () => {
  const db = await setup(tenants({ albums: 1, photos: 0 }));
  const config = {
    policies: {
      albums: { table: "albums", where: "tenant = 1", undo: "1 day", actions: ["delete"] },
      tenants: undoable({ table: "tenants", keep: [{ related: "albums" }] }),
    },
  };
  const before = await db.snapshot();
  const { runId } = await run({ config, database: db.url, policies: ["albums"] });
  await run({ config, database: db.url });
  expect((await restore({ database: db.url, runId })).ok).toBe(true);
  expect([await db.snapshot(), await db.column("select policy from retention.pauses order by 1")]).toEqual([
    before,
    ["albums", "tenants"],
  ]);
});

test("it gives way to the application, which is no deadlock's victim", async () => {
  const db = await setup(`create table owners (id int primary key); insert into owners values (1), (2);
    ${items(2, 0, "owner int references owners")} update items set owner = id`);
  const { runId } = await db.run(undoable());
  let restoring;
  await db.connect().begin(async (tx) => {
    await tx`select from owners where id = 2 for update`;
    restoring = restore({ database: db.url, runId });
    await sleep(300);
    await tx`select from owners where id = 1 for update`;
  });
  expect([(await restoring).ok, await db.ids("items")]).toEqual([true, [1, 2]]);
});

test("a partition that is set aside comes back by key, and then whole after a migration", async () => {
  const db = await setup(`create table items (id int, at date, primary key (id, at)) partition by range (at);
    create table old partition of items for values from ('2020-01-01') to ('2021-01-01');
    create table new partition of items for values from ('2021-01-01') to (maxvalue); insert into items select n, '2020-05-05' from generate_series(1, 3) n`);
  const { runId, partitionsDropped } = await db.run(
    undoable({ actions: [{ delete: { partitions: "drop" } }] }),
  );
  await restore({ database: db.url, runId, keys: ['["2", "2020-05-05"]'] });
  expect([partitionsDropped, await db.ids("items")]).toEqual([1, [2]]);

  await db.sql`alter table items alter id type bigint, add note text default 'x'`;
  expect([(await restore({ database: db.url, runId })).ok, await db.ids("items")]).toEqual([
    true,
    ["1", "2", "3"],
  ]);
});

test("a generated column that a migration has made an ordinary one gets the value that it had", async () => {
  const db = await setup(
    items(2, 0, "price int default 21, twice numeric generated always as (price * 2) stored"),
  );
  const { runId } = await db.run(undoable());
  await db.sql.unsafe(
    "alter table items alter twice drop expression; alter table items rename price to cost; alter table items alter cost type text",
  );
  expect(await restore({ database: db.url, runId })).toMatchObject({ ok: true });
  expect(await db.sql`select twice::int from items`).toEqual([{ twice: 42 }, { twice: 42 }]);
});

test("a restored row keeps the default child that a trigger gives it in a table which came after the run", async () => {
  const db = await setup(items(2));
  const { runId } = await db.run(undoable());
  await db.sql.unsafe(`create table settings (id int primary key references items);
    ${trigger("after insert", "items", "insert into settings values (new.id)")}`);
  expect(await restore({ database: db.url, runId })).toMatchObject({ ok: true });
  expect(await db.ids("settings")).toEqual([1, 2]);
});

test("a child table that has been rebuilt since the run gets its own rows back, and not a trigger's", async () => {
  const columns = "id int primary key references items on delete cascade, theme text";
  const db =
    await setup(`${items(1)} create table settings (${columns}); insert into settings values (1, 'dark');
    ${trigger("after insert", "items", "insert into settings values (new.id, 'light')")}`);
  const { runId } = await db.run(undoable());
  await db.sql.unsafe(`drop table settings; create table settings (${columns})`);
  expect(await restore({ database: db.url, runId })).toMatchObject({ ok: true });
  expect(await db.column("select theme from settings")).toEqual(["dark"]);
});

test("a generated column is worked out in its old collation, also after its source's domain has gone", async () => {
  const db = await setup(`create domain word as text;
    ${items(1, 0, `name word collate "C" default 'zoë', shout text generated always as (upper(name)) stored`)}`);
  const { runId } = await db.run(undoable());
  await db.sql.unsafe(
    `alter table items alter shout drop expression; alter table items alter name type text collate "default"; drop domain word`,
  );
  expect(await restore({ database: db.url, runId })).toMatchObject({ ok: true });
  expect(await db.column("select shout from items")).toEqual(["ZOë"]);
});

describe.each([
  ["citext", "Bob", "bob"],
  ["numeric", "1.0", "1"],
])("a %s key %s that a child spells %s", (type, key, reference) => {
  async function savedApart() {
    const db =
      await setup(`create extension citext; create table users (name ${type} primary key, at timestamptz);
      insert into users values ('${key}', '2001-01-01'); ${items(1, 0, `owner ${type} default '${reference}' references users`)}`);
    const { runId } = await db.run(undoable());
    await db.run(undoable({ table: "users" }));
    return { ...db, back: () => restore({ database: db.url, runId }) };
  }

  test("comes back with that child", async () => {
    const db = await savedApart();
    expect(await db.back()).toMatchObject({ ok: true });
    expect([await db.count("users"), await db.count("items")]).toEqual([1, 1]);
  });

  test("does not give the child to a stranger", async () => {
    const db = await savedApart();
    await db.sql.unsafe(`insert into users values ('${key}', now())`);
    expect(await db.back()).toMatchObject({ ok: false });
    expect(await db.count("items")).toBe(0);
  });
});

test("an overwritten value waits for its own row, which a later run has deleted, and goes to no stranger", async () => {
  const db = await setup(items(2, 0, "phone text default '555'"));
  const blanked = await db.run(undoable({ actions: [{ set: { phone: null } }] }));
  const deleted = await db.run(undoable({ where: "id = 1" }));
  const back = ({ runId }) => restore({ database: db.url, runId });
  const phones = () => db.column("select phone from items order by id");

  await db.sql`insert into items values (1, now(), null)`;
  expect((await back(blanked)).policies).toMatchObject([
    { conflicts: 1, conflictDetails: [saying(new RegExp(`run ${deleted.runId} has deleted the row`))] },
  ]);
  expect(await phones()).toEqual([null, "555"]);

  await db.sql`delete from items where id = 1`;
  expect([(await back(deleted)).ok, (await back(blanked)).ok]).toEqual([true, true]);
  expect(await phones()).toEqual(["555", "555"]);
});

test("each column of a key compares in its own collation", async () => {
  const db =
    await setup(`create collation loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
    create table users (code text collate "C", name text collate loose, at timestamptz, primary key (code, name));
    insert into users values ('a', 'Bob', '2001-01-01'), ('A', 'Bob', '2001-01-01');
    ${items(1, 0, "code text default 'a', name text collate loose default 'BOB', foreign key (code, name) references users")}`);
  const { runId } = await db.run(undoable());
  await db.run(undoable({ table: "users" }));
  expect(await restore({ database: db.url, runId })).toMatchObject({ ok: true });
  expect([await db.column("select code from users"), await db.count("items")]).toEqual([["a"], 1]);
});

test("an overwritten value does not wait for an inheritance child's row of the same key", async () => {
  const db = await setup(
    `${items(1, 0, "phone text default '555'")} create table old_items (primary key (id)) inherits (items)`,
  );
  const { runId } = await db.run(undoable({ actions: [{ set: { phone: null } }] }));
  await db.sql`insert into old_items values (1, '2001-01-01')`;
  expect((await db.run(undoable({ table: "old_items" }))).rows).toBe(1);
  expect(await restore({ database: db.url, runId })).toMatchObject({ ok: true });
  expect(await db.column("select phone from items")).toEqual(["555"]);
});

test("each overwritten row that waits names the run that deleted it", async () => {
  const db = await setup(items(2, 0, "phone text default '555'"));
  const { runId } = await db.run(undoable({ actions: [{ set: { phone: null } }] }));
  const causes = [];
  for (const id of [1, 2]) {
    const deleted = await db.run(undoable({ where: `id = ${id}` }));
    causes.push(saying(new RegExp(`row ${id}: run ${deleted.runId} has deleted`)));
  }
  expect((await restore({ database: db.url, runId })).policies[0].conflictDetails.toSorted()).toEqual(causes);
});
