import { items, oldItems, range, setup } from "../support/engine.ts";

const onDelete = (body, when = "before") => `
  create function on_delete() returns trigger language plpgsql as $$ begin ${body} end $$;
  create trigger on_delete ${when} delete on items for each row execute function on_delete();`;
const tombstoned = {
  ...oldItems,
  actions: [{ copy: { into: "tombstones", columns: { id: "id" } } }, "delete"],
};

test("a counter trigger that breaks a constraint for one row stops only that row", async () => {
  const db = await setup(`${items(20)}
    create table counters (id int, n int check (n >= 0)); insert into counters select id, (id <> 7)::int from items;
    ${onDelete("update counters set n = n - 1 where id = old.id; return old;")}`);
  const result = await db.run(oldItems);
  expect(result).toMatchObject({ status: "failed", rows: 19, failed: 1 });
  expect(result.errors).toEqual([expect.stringMatching(/^row id = 7: .*counters_n_check.*23514/)]);
  expect(await db.column("select error from retention.cleanup_log where error is not null")).toEqual(
    result.errors,
  );
  expect(await db.column("select sum(rows)::int from retention.cleanup_log")).toEqual([19]);
});

test.each([
  "raise 'cannot delete %', old.email;",
  "raise 'cannot delete %', old.email using errcode = '42501';",
  "perform to_tsquery(old.email || ' and more'); return old;",
  "perform old.email::int; return old;",
  "insert into seen values (old.email), (old.email); return old;",
])("a row's values stay out of errors and the log: %s", async (body) => {
  const db = await setup(`${items(1, 0, "email text default 'ann@example.com'")}
    create table seen (email text unique); ${onDelete(body)}`);
  const result = await db.run(oldItems);
  expect(result.status).toBe("failed");
  const stored = await db.column(
    "select l::text from retention.cleanup_log l union select j::text from retention.jobs j",
  );
  expect(JSON.stringify([result, stored])).not.toContain("ann@");
});

test("when the third of five batches fails, the first two stay and the last two run", async () => {
  const db = await setup(
    items(50) + onDelete("if old.id between 21 and 30 then raise 'no'; end if; return old;"),
  );
  expect(await db.run({ ...oldItems, pace: { batchSize: 10 } })).toMatchObject({ rows: 40, failed: 10 });
  expect(await db.ids("items")).toEqual(range(21, 30));
});

test("a row whose tombstone cannot be written is not deleted", async () => {
  const db = await setup(`${items(3)} create table tombstones (id int check (id <> 2));`);
  expect(await db.run(tombstoned)).toMatchObject({ status: "failed", rows: 2, failed: 1 });
  expect([await db.ids("items"), await db.ids("tombstones")]).toEqual([[2], [1, 3]]);
});

test("a row that a trigger keeps gets no tombstone", async () => {
  const db = await setup(`${items(3)} create table tombstones (id int);
    ${onDelete("return case when old.id <> 2 then old end;")}`);
  expect(await db.run(tombstoned)).toMatchObject({ status: "failed", rows: 2, failed: 1 });
  expect(await db.ids("tombstones")).toEqual([1, 3]);
});

test("a deferred constraint fails its own row, not the commit", async () => {
  const db =
    await setup(`${items(3)} create table known (id int primary key); insert into known values (1), (3);
    create table tombstones (id int references known deferrable initially deferred);`);
  expect(await db.run(tombstoned)).toMatchObject({ rows: 2, failed: 1 });
});

const MARKS =
  "create table marks (item int references items on delete cascade, n int); insert into marks values (1, 0);";

test.each([true, false])(
  "nothing is deleted when the query for protections fails (guard %s)",
  async (guard) => {
    const db = await setup(items(3) + MARKS);
    const result = await db.run({ ...oldItems, guard, keep: [{ related: "marks", where: "1 / n > 0" }] });
    expect(result).toMatchObject({
      status: "failed",
      rows: 0,
      errors: [expect.stringContaining("division by zero")],
    });
    expect(await db.count("items")).toBe(3);
  },
);

test.each([[{ related: "marks" }], [{ where: "exists (select from marks where item = items.id)" }]])(
  "nothing is deleted when row-level security hides the protections of %j",
  async (keep) => {
    const db = await setup(`${items(3)} ${MARKS} alter table marks enable row level security;`);
    const database = await db.role("grant all on items, marks to :role");
    const result = await db.run({ ...oldItems, keep: [keep] }, { database });
    expect(result).toMatchObject({
      status: "refused",
      errors: [expect.stringContaining("row-level security")],
    });
    expect(await db.count("items")).toBe(3);
  },
);

test("a backlog too big for the role's statement_timeout drains, with no right but to select and delete", async () => {
  const db = await setup(items(150) + onDelete("perform pg_sleep(0.005); return old;", "after"));
  const database = await db.role(
    "grant select, delete on items to :role; alter role :role set statement_timeout = 500",
  );
  expect(await db.run(oldItems, { database })).toMatchObject({ status: "done", rows: 150 });
});

test("a batch that times out is halved", async () => {
  const db = await setup(`${items(40)}
    create function slow() returns trigger language plpgsql as $$ begin
      if (select count(*) from gone) > 10 then perform pg_cancel_backend(pg_backend_pid()), pg_sleep(1); end if;
      return null; end $$;
    create trigger slow after delete on items referencing old table as gone execute function slow();`);
  expect(await db.run(oldItems)).toMatchObject({ status: "done", rows: 40, failed: 0 });
});

test("a run that stops at its cap takes the oldest, and says how far behind it is", async () => {
  const db = await setup(items(10));
  const result = await db.run({ ...oldItems, pace: { rowsPerRun: 4 } });
  expect(result).toMatchObject({ status: "behind", rows: 4, backlog: 6 });
  expect(Math.round(result.overdueSeconds / 86_400)).toBe(70);
  expect(await db.ids("items")).toEqual(range(5, 10));
  expect(await db.run({ ...oldItems, pace: { rowsPerRun: 6 } })).toMatchObject({ status: "done", rows: 6 });
});

test("a protected oldest row survives both the age and the count rule", async () => {
  const db = await setup(`${items(3, 2, "pinned bool")} update items set pinned = true where id = 1;`);
  await db.run({ ...oldItems, expire: { after: "30 days", beyondNewest: 2 }, keep: [{ where: "pinned" }] });
  expect(await db.ids("items")).toEqual([1, 4, 5]);
});

test("without an index, the run reads each page once", async () => {
  const db = await setup(items(20_000, 20_000, "pad text default repeat('x', 100)"));
  const ranges = [];
  await db.runWith(oldItems, (text) => {
    if (text.startsWith("delete"))
      ranges.push([...text.matchAll(/'\((\d+),0\)'/g)].map(([, page]) => Number(page)));
  });
  expect(ranges.length).toBeGreaterThan(1);
  expect(ranges.map(([from]) => from)).toEqual([0, ...ranges.slice(0, -1).map(([, to]) => to)]);
  expect(await db.count("items")).toBe(20_000);
});

test("a backlog of rows with one and the same age drains through the index", async () => {
  const db = await setup(`${items(10_500)} update items set at = '2000-01-01'; create index on items (at);`);
  const policy = { ...oldItems, guard: false, pace: { rowsPerRun: 20_000 } };
  expect((await db.plan(policy)).detail.strategy).toBe("oldest-first");
  expect(await db.run(policy)).toMatchObject({ status: "done", rows: 10_500 });
});

test.each(["Pacific/Kiritimati", "Pacific/Pago_Pago"])(
  "a zoneless column expires alike in %s",
  async (zone) => {
    const db = await setup(
      `create table items (id int, at timestamp);
    insert into items select n, now() at time zone 'UTC' - interval '30 days' + n * interval '1 hour' from unnest(array[-1, 1]) n;`,
      { timezone: "UTC" },
    );
    await db.run(oldItems, { database: db.connect({ connection: { TimeZone: zone } }) });
    expect(await db.ids("items")).toEqual([1]);
  },
);

test.each([
  ["delete", "return null;", "delete"],
  ["update", "return old;", { set: { email: null } }],
  ["update", "return null;", { set: { email: null } }],
])("a row whose %s a trigger undoes (%s) is reported, not counted", async (event, body, action) => {
  const db = await setup(`${items(1, 0, "email text default 'ann'")}
    create function undo() returns trigger language plpgsql as $$ begin ${body} end $$;
    create trigger undo before ${event} on items for each row execute function undo();`);
  expect(await db.run({ ...oldItems, actions: [action] })).toMatchObject({
    status: "failed",
    rows: 0,
    failed: 1,
  });
});

test("a set that would make old rows the newest changes none", async () => {
  const db = await setup(`${items(4, 0, "body text default 'text'")}
    create function touch() returns trigger language plpgsql as $$ begin new.at = now(); return new; end $$;
    create trigger touch before update on items for each row execute function touch();`);
  const policy = { ...oldItems, expire: { beyondNewest: 2 }, actions: [{ set: { body: null } }] };
  expect(await db.run(policy)).toMatchObject({
    status: "failed",
    rows: 0,
    errors: [expect.stringContaining("age")],
  });
});
