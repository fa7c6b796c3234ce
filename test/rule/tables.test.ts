import postgres from "postgres";
import { check } from "../../lib/index.ts";
import { fileOf, items, oldItems, setup } from "../support/engine.ts";
import { checked, OLD, saying } from "../support/guarantees.ts";

const cluster = postgres(process.env.TEST_CLUSTER_URL);
const [{ version }] = await cluster`select current_setting('server_version_num')::int as version`;
await cluster.end();

const WRAPPER = "create foreign data wrapper nowhere; create server afar foreign data wrapper nowhere;";

test.each([
  [
    "the table",
    "create foreign table items (id int, at timestamptz) server afar",
    /"items" is a foreign table/,
  ],
  [
    "a partition",
    `create table items (id int, at timestamptz) partition by list (id);
     create table near partition of items default;
     create foreign table far partition of items for values in (1) server afar`,
    /"far".*foreign table/,
  ],
  [
    "an inheritance child",
    `${items(1)} create foreign table far () inherits (items) server afar`,
    /"far".*foreign table/,
  ],
])("a foreign table is refused as %s", async (_, schema, reason) => {
  const db = await setup(WRAPPER + schema);
  expect(await db.run(oldItems)).toMatchObject({ status: "refused", errors: [saying(reason)] });
});

describe("a published table with no replica identity", () => {
  const KEYLESS = `create table items (at timestamptz); insert into items values (${OLD});`;

  test("is refused, with a remedy that works", async () => {
    const db = await setup(`${KEYLESS} create publication feed for table items`);
    const [{ message, remedy }] = (
      await check({ config: fileOf(oldItems), database: db.sql })
    ).problems.filter(({ severity }) => severity === "error");
    expect(message).toMatch(/"feed".*replica identity/);
    expect(await db.run(oldItems)).toMatchObject({ status: "refused" });
    await db.sql.unsafe(remedy);
    expect(await db.run(oldItems)).toMatchObject({ status: "done", rows: 1 });
  });

  test("is refused below a cascade", async () => {
    const db = await setup(`${items(1)} create table views (item int references items on delete cascade);
      create publication feed for table views`);
    expect(await checked(db, oldItems, "error")).toEqual([saying(/views.*replica identity/)]);
  });

  test("is no obstacle where only inserts are published", async () => {
    const db = await setup(`${KEYLESS} create publication feed for table items with (publish = 'insert')`);
    expect(await db.run(oldItems)).toMatchObject({ status: "done", rows: 1 });
  });
});

test("the owner of a table with forced row security is told what works", async () => {
  const db = await setup(`${items(1)} alter table items enable row level security, force row level security`);
  const database = await db.role("alter table items owner to :role");
  const { status, errors } = await db.run(oldItems, { database });
  expect([status, errors]).toEqual(["refused", [saying(/BYPASSRLS.*NO FORCE/)]]);
  expect(errors[0]).not.toMatch(/as the table's owner/);
  await db.sql`alter table items no force row level security`;
  expect(await db.run(oldItems, { database })).toMatchObject({ status: "done", rows: 1 });
});

if (version >= 180_000) {
  describe("PostgreSQL 18", () => {
    test("a temporal foreign key protects by overlap", async () => {
      const db = await setup(`create extension btree_gist;
        create table items (id int, during int4range, at timestamptz default ${OLD}, note text default 'text',
          primary key (id, during without overlaps));
        create table claims (item int, during int4range,
          foreign key (item, period during) references items (id, period during));
        insert into items values (1, '[0,10)'), (1, '[10,20)'), (2, '[0,10)');
        insert into claims values (1, '[3,4)')`);
      const policy = { ...oldItems, keep: [{ related: "claims" }], actions: [{ set: { note: null } }] };
      expect(await db.run(policy)).toMatchObject({ status: "done", rows: 2 });
      expect(await db.column("select id || during::text from items where note is not null")).toEqual([
        "1[0,10)",
      ]);
    });

    test("a key that is not enforced cascades nothing, so it blocks until with lists its table", async () => {
      const db =
        await setup(`${items(1)} create table views (item int references items on delete cascade not enforced);
        insert into views values (1)`);
      expect(await db.run(oldItems)).toMatchObject({ rows: 0, blockers: [{ with: ["views"] }] });
      expect(await db.run({ ...oldItems, actions: [{ delete: { with: ["views"] } }] })).toMatchObject({
        rows: 1,
      });
      expect(await db.count("views")).toBe(0);
    });

    test("a unique column that is NOT NULL NOT VALID is no key", async () => {
      const db = await setup(`create table items (id int unique, at timestamptz default ${OLD}, faces text);
        insert into items values (null), (null); alter table items add not null id not valid`);
      const policy = { ...oldItems, actions: [{ deleteCollection: "faces" }, "delete"] };
      expect(await db.run(policy)).toMatchObject({
        status: "refused",
        errors: [saying(/needs a primary key/)],
      });
    });

    test("the connection's transaction_timeout does not end a run", async () => {
      const db = await setup(items(1));
      const database = db.connect({ connection: { transaction_timeout: 900 } });
      const policy = { ...oldItems, where: "pg_sleep(1) is not null" };
      expect(await db.run(policy, { database })).toMatchObject({ status: "done", rows: 1 });
    });
  });
}
