import { items, oldItems, setup } from "../support/engine.ts";
import { OLD, saying } from "../support/guarantees.ts";

/** `items`, with a row for each of the SQL `values` of `at`. */
const dated = (type, ...values) =>
  setup(`create table items (id int primary key, at ${type});
    insert into items values ${values.map((value, index) => `(${index + 1}, ${value})`)}`);
const expiringAt = (at) => ({ table: "items", expire: { at }, actions: ["delete"] });

async function expectBoth(db, policy, expected) {
  expect(await db.plan(policy)).toMatchObject(expected);
  expect(await db.run(policy)).toMatchObject(expected);
}

describe("year 1", () => {
  test.each(["timestamptz", "timestamp", "date"])(
    "in a %s is no date, and is counted aloud",
    async (type) => {
      const db = await dated(type, "'0001-01-01'", "'0001-01-01 00:00+09'", "'1931-01-01'");
      await expectBoth(db, oldItems, {
        rows: 1,
        warnings: expect.arrayContaining([
          saying(/^2 rows have a date in year 1, or within a day of 1970-01-01 in "at"/),
        ]),
      });
      expect(await db.ids("items")).toEqual([1, 2]);
    },
  );

  test("never comes, as an expiry", async () => {
    const db = await dated("timestamptz", "'0001-01-01'", OLD);
    await expectBoth(db, expiringAt("at"), { rows: 1 });
    expect(await db.ids("items")).toEqual([1]);
  });

  test("gives way to the next column of a list", async () => {
    const db = await setup(`${items(1, 2, "read_at timestamptz default '0001-01-01'")}
      update items set read_at = '1931-01-01' where id = 3`);
    await expectBoth(db, { ...oldItems, age: ["read_at", "at"] }, { rows: 2 });
    expect(await db.ids("items")).toEqual([2]);
  });

  test.each([
    { expire: { beyondNewest: 1 } },
    { keep: [{ newest: 1 }] },
    { expire: undefined, keep: [{ newest: 1 }] },
  ])("is not the oldest under %j", async (rule) => {
    const db = await dated("timestamptz", "'0001-01-01'", OLD, "'2002-01-01'");
    await expectBoth(db, { ...oldItems, ...rule }, { rows: 1 });
    expect(await db.ids("items")).toEqual([1, 3]);
  });

  test("is left by a run that goes oldest first", async () => {
    const db = await dated("timestamptz", "'0001-01-01'", OLD, "'2002-01-01'");
    await db.sql`create index on items (at)`;
    expect(await db.run({ ...oldItems, pace: { rowsPerRun: 1 } })).toMatchObject({ rows: 1, backlog: 1 });
    expect(await db.ids("items")).toEqual([1, 3]);
  });

  test("is a date where { sql } gives it", async () => {
    const db = await dated("timestamptz", "'0001-01-01'");
    await expectBoth(db, { ...oldItems, age: { sql: "at" } }, { rows: 1, warnings: [] });
  });
});

describe("an epoch number", () => {
  test.each([
    ["bigint", "seconds", 1],
    ["numeric", "milliseconds", 1000],
    ["float8", "seconds", 1],
  ])("in a %s of %s is no date until 1971", async (type, unit, scale) => {
    const db = await dated(
      type,
      ...[-1, 0, 31_535_999, 31_536_000, 1e9, 5e9].map((seconds) => seconds * scale),
    );
    await expectBoth(db, expiringAt({ column: "at", unit }), {
      rows: 2,
      warnings: expect.arrayContaining([saying(/^3 rows have a number that falls in 1970/)]),
    });
    expect(await db.ids("items")).toEqual([1, 2, 3, 6]);
  });

  test("of seconds that are declared as milliseconds expires nothing, and the unit is named", async () => {
    const db = await dated("bigint", 1_500_000_000, 3_900_000_000);
    await expectBoth(db, expiringAt({ column: "at", unit: "milliseconds" }), {
      rows: 0,
      warnings: expect.arrayContaining([saying(/look like seconds/)]),
    });
  });
});

describe("the default guard on expire.at", () => {
  test.each([
    ["now()", undefined, "held"],
    ["current_timestamp", undefined, "held"],
    ["now()", false, "done"],
    ["now() + interval '1 day'", undefined, "done"],
    ["null", undefined, "done"],
  ])("with a column default of %s and guard %s, the run is %s", async (fallback, guard, status) => {
    const db = await setup(`${items(1200)} alter table items alter at set default ${fallback}`);
    await expectBoth(db, { ...expiringAt("at"), guard }, { status });
    expect(await db.count("items")).toBe(status === "held" ? 1200 : 0);
  });
});

test.each([{}, { guard: false }])(
  "text that is no date is traced to its key and its row (%j)",
  async (rest) => {
    const db = await setup(
      `${items(900, 0, `seen text default ${OLD}`)} update items set seen = '' where id = 617`,
    );
    expect(await db.run({ ...oldItems, age: { sql: "seen::timestamptz" }, ...rest })).toMatchObject({
      status: "failed",
      errors: [saying(/age fails on the row id = 617/)],
    });
  },
);
