import { jest } from "@jest/globals";
import { items, oldItems, setup } from "../support/engine.ts";
import { until } from "../support/until.ts";

const SCHEMA = `
  create table accounts (id int primary key, on_hold bool not null default false);
  insert into accounts values (1);
  ${items(0, 0, "pinned bool, wiped timestamptz, account int default 1 references accounts")}
  create table marks (item int references items on delete cascade, starred bool);`;

const RESET = `
  delete from items; update accounts set on_hold = false;
  insert into items (id, at) values (1, now() - interval '100 days');
  insert into marks values (1, false);`;

const starred = { related: "marks", where: "starred" };
const PROTECTIONS = [
  ["a star inserted", starred, "insert into marks values (1, true)"],
  ["a star updated", starred, "update marks set starred = true"],
  ["the row's own flag", { where: "pinned" }, "update items set pinned = true"],
  ["a hold on its parent", { related: "accounts", where: "on_hold" }, "update accounts set on_hold = true"],
];
const PATHS = [
  ["delete", { actions: ["delete"] }],
  ["set", { actions: [{ set: { wiped: "now()" } }] }],
  ["delete, row by row", { actions: ["delete"], pace: { batchSize: 10 } }],
  ["set, row by row", { actions: [{ set: { wiped: "now()" } }], pace: { batchSize: 10 } }],
  ["call", { actions: [{ call: "note" }, "delete"] }],
];

/** Starts a statement, and resolves once it has ended or is waiting for a lock. */
async function begin(db, client, statement) {
  const state = { ended: false, acknowledged: false, done: undefined };
  state.done = client
    .unsafe(statement)
    .then(
      ({ count }) => Object.assign(state, { acknowledged: count > 0 }),
      (error) => expect(error.code).toBe("23503"),
    )
    .finally(() => Object.assign(state, { ended: true }));
  const waiting = "pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'";
  await until(async () => state.ended || (await db.count(waiting)) > 0);
  return state;
}

describe.each(PATHS)("%s", (_, path) => {
  describe.each(PROTECTIONS)("%s", (_, keep, protect) => {
    const policy = { ...oldItems, keep: [keep], ...path };
    const note = jest.fn();
    const options = { handlers: { note } };
    afterEach(() => note.mockClear());

    test("wins while it is still uncommitted", async () => {
      const db = await setup(SCHEMA + RESET);
      const application = db.connect({ max: 1 });
      await application.unsafe(`begin; ${protect}`);
      expect(await db.run(policy, options)).toMatchObject({ status: "behind", rows: 0, backlog: 1 });
      await application`commit`;
      expect(await db.run(policy, options)).toMatchObject({ status: "done", rows: 0 });
      expect(note).not.toHaveBeenCalled();
      expect(await db.ids("items where wiped is null")).toEqual([1]);
    });

    test("wins, or waits for the batch, before whichever statement of it it comes", async () => {
      const db = await setup(SCHEMA);
      const application = db.connect({ max: 1 });
      const outcomes = new Set();
      for (let position = 0; !outcomes.has("waited"); position++) {
        await db.sql.unsafe(RESET);
        let [seen, write, cameFirst] = [0, undefined, false];
        await db.runWith(
          policy,
          async () => {
            if (seen++ !== position) return;
            write = await begin(db, application, protect);
            cameFirst = write.ended;
          },
          options,
        );
        if (cameFirst) expect(note).not.toHaveBeenCalled();
        await write.done;
        outcomes.add(cameFirst ? "won" : "waited");
        expect(await db.ids("items where wiped is null")).toEqual(cameFirst ? [1] : []);
        const rowIsGone = (await db.count("items")) === 0;
        if (rowIsGone && keep.related !== "accounts") expect(write.acknowledged).toBe(false);
      }
      expect(outcomes).toEqual(new Set(["won", "waited"]));
    });
  });
});

test.each([
  ...PROTECTIONS.slice(0, 2),
  [
    "a star that takes the place of another child",
    starred,
    "delete from marks; insert into marks values (1, true)",
  ],
  [
    "a star that is moved from another row",
    starred,
    "insert into marks values (null, true); update marks set item = 1",
  ],
  [
    "a star that a trigger would detach ahead of the cascade",
    starred,
    "insert into marks values (1, true)",
    `delete from marks;
    create function detach() returns trigger language plpgsql as $$ begin update marks set item = null where item = old.id; return old; end $$;
    create trigger "Detach" after delete on items for each row execute function detach()`,
  ],
  [
    "a star beside a child that has two parents",
    { ...starred, join: { code: "code" } },
    "insert into marks values ('b', true)",
    `drop table marks; alter table items add code varchar unique default 'b';
    insert into items (id, at, code) select 2, at, 'a' from items union select 3, at, 'a ' from items;
    create table marks (code char(3) references items (code) on delete cascade, starred bool); insert into marks values ('a', false)`,
  ],
  [
    "a change to the row that makes its child protect it",
    { related: "marks", where: "not starred and items.pinned" },
    "update items set pinned = true",
  ],
])("%s after a sweep has taken its snapshot wins", async (_, keep, protect, more = "") => {
  const db = await setup(`${SCHEMA + RESET} ${more};
    create sequence go;
    create function hold_on() returns bool language plpgsql as $$ begin
      while current_query() like 'with _done as (delete%' and not (select is_called from go) loop
        perform pg_sleep(0.01);
      end loop;
      return true;
    end $$`);
  const running = db.run({ ...oldItems, where: "hold_on()", keep: [keep] });
  await until(() =>
    db.count("pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'"),
  );
  await db.sql.unsafe(protect);
  await db.sql`select nextval('go')`;

  expect(await running).toMatchObject({ status: "done" });
  expect(await db.ids("items")).toEqual([1]);
});

test("a row that the application holds is skipped, its neighbours go, and a later pass takes it", async () => {
  const db = await setup(items(5));
  const application = db.connect({ max: 1 });
  await application`begin`;
  await application`select from items where id = 3 for update`;
  let left;
  const result = await db.runWith(oldItems, async () => {
    if (left || (await db.count("items")) > 1) return;
    left = await db.ids("items");
    await application`commit`;
  });
  expect(left).toEqual([3]);
  expect(result).toMatchObject({ status: "done", rows: 5 });
});

test("expired rows that the application moves past the table's end during the sweep still go", async () => {
  const db = await setup(items(6000));
  let moved;
  const result = await db.runWith({ ...oldItems, guard: false }, () => {
    moved ??= db.sql`update items set at = at where id > 5000`.execute();
    return moved;
  });
  expect(result).toMatchObject({ status: "done", rows: 6000 });
});

test("a job that outlasts a migration heeds the new foreign key", async () => {
  const db = await setup(`${items(6, 0, "pinned bool, parent int")}
    update items set pinned = true, parent = 4 where id = 6;`);
  const policy = { ...oldItems, keep: [{ where: "pinned" }], pace: { batchSize: 1 } };
  const { now } = Date;
  const clock = jest.spyOn(Date, "now");
  let migrated;
  try {
    const result = await db.runWith(policy, () => {
      clock.mockImplementation(() => now() + 6_000);
      migrated ??=
        db.sql`alter table items add foreign key (parent) references items on delete cascade`.execute();
      return migrated;
    });
    expect(result).toMatchObject({ status: "done", rows: 4, blocked: 1 });
  } finally {
    clock.mockRestore();
  }
  expect(await db.ids("items")).toEqual([4, 6]);
});

test.each([
  [{ where: "pinned" }, "update items set pinned = true where id = 4"],
  [starred, "update marks set starred = true"],
])("a protection at the end of a chain of expired rows holds them all: %j", async (keep, protect) => {
  const db = await setup(`${SCHEMA}
    alter table items add parent int references items on delete cascade;
    insert into items (id, parent, at) values (1, null, '2001-01-01'), (2, 1, '2001-01-01'), (3, 2, '2001-01-01'), (4, 3, now());
    insert into marks values (4, false)`);
  const application = db.connect({ max: 1 });
  await application.unsafe(`begin; ${protect}`);
  const policy = { ...oldItems, keep: [keep], actions: [{ delete: { with: "items" } }] };
  expect(await db.run(policy)).toMatchObject({ status: "behind", rows: 0 });
  await application`commit`;
  expect(await db.run(policy)).toMatchObject({ status: "done", rows: 0, blocked: 3 });
});

test("a locked row under a cascade holds up only its parent", async () => {
  const db = await setup(`${items(8)}
    create table notes (item int references items on delete cascade); insert into notes select id from items;`);
  const application = db.connect({ max: 1 });
  await application.unsafe("begin; select from notes where item = 6 for update");
  expect(await db.run(oldItems)).toMatchObject({ status: "behind", rows: 7, failed: 0 });
  await application`rollback`;
  expect(await db.ids("items")).toEqual([6]);
});

test("a concurrent delete of the newest row cannot empty the group", async () => {
  const db = await setup(items(3));
  const policy = { ...oldItems, keep: [{ newest: 1 }] };
  const application = db.connect({ max: 1 });
  await application.unsafe("begin; delete from items where id = 3");
  await db.run(policy);
  await application`commit`;
  await db.run(policy);
  expect(await db.ids("items")).toEqual([2]);
});

test("the newest-N cut-off is that of the acting statement, not of the search", async () => {
  const db = await setup(items(4));
  const policy = { ...oldItems, expire: { beyondNewest: 2 } };
  await db.runWith(policy, () => db.sql`delete from items where id > 2`);
  expect(await db.ids("items")).toEqual([1, 2]);
});

test("a child added while undo is copying the family is in the record, or is turned away", async () => {
  const db = await setup(`${items(0)}
    create table notes (id int primary key, item int references items on delete cascade);
    create table replies (note int references notes on delete cascade);`);
  const application = db.connect({ max: 1 });
  for (let [position, waited] = [0, false]; !waited; position++) {
    await db.sql.unsafe(
      `delete from items; insert into items values (1, '2000-01-01'); insert into notes values (1, 1)`,
    );
    let [seen, write] = [0, undefined];
    const { runId } = await db.runWith({ ...oldItems, undo: "1 day" }, async () => {
      if (seen++ !== position) return;
      write = await begin(db, application, "insert into replies values (1)");
      waited = !write.ended;
    });
    await write.done;
    await db.restore(runId);
    await db.sql`delete from retention.pauses`;
    expect([await db.count("replies"), write.acknowledged]).toEqual(waited ? [0, false] : [1, true]);
  }
});

describe("under concurrent starring", () => {
  /** Stars rows until `cleanup` ends, and returns how many acknowledged stars are gone. */
  async function lostStars(cleanup) {
    const db = await setup(`${items(3000)}
      create table marks (item int references items on delete cascade, starred bool);
      create index on marks (item);
      insert into marks select id, false from items where id % 2 = 0;`);
    const acknowledged = new Set();
    let running = true;
    const starring = [0, 1, 2, 3].map(async (user) => {
      const client = db.connect({ max: 1 });
      for (let turn = 0; running && turn < 500; turn++) {
        // Just ahead of the cleanup, and held open for a moment, as an application's transaction is.
        const next = client`(select id from items where id > coalesce((select max(item) from marks where starred), 0)
          order by id offset ${7 + user} limit 1)`;
        const stars = await client
          .begin(async (tx) => {
            const made = await (user % 2
              ? tx`update marks set starred = true where item = ${next} returning item`
              : tx`insert into marks select id, true from ${next} as next returning item`);
            await tx`select pg_sleep(0.004)`;
            return made;
          })
          .catch((error) => (["23503", "40P01"].includes(error.code) ? [] : Promise.reject(error)));
        for (const { item } of stars) acknowledged.add(item);
      }
    });
    await until(() => acknowledged.size > 4);
    await cleanup(db);
    running = false;
    await Promise.all(starring);
    const left = new Set(await db.column("select item from marks where starred"));
    expect(await db.count("items")).toBeLessThan(2000);
    return [...acknowledged].filter((item) => !left.has(item)).length;
  }

  test("no acknowledged star is lost", async () => {
    const policy = { ...oldItems, keep: [starred], guard: false, pace: { batchSize: 100 } };
    expect(await lostStars((db) => db.run(policy))).toBe(0);
  });

  test("while the obvious statement loses some", async () => {
    const naive = async (db) => {
      for (let upTo = 100; upTo <= 3000; upTo += 100) {
        await db.sql`delete from items where id <= ${upTo}
          and not exists (select from marks where item = items.id and starred)`;
      }
    };
    expect(await until(() => lostStars(naive))).toBeGreaterThan(0);
  });
});
