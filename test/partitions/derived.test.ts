import { oldItems, setup } from "../support/engine.ts";

const dropping = (age) => ({ ...oldItems, age, actions: [{ delete: { partitions: "drop" } }] });
const tree = (db) =>
  db.column("select relid::text from pg_partition_tree('items') where level > 0 order by 1");

test.each([
  [
    "a version 7 uuid",
    "uuid",
    [
      "'01600000-0000-0000-0000-000000000000'",
      "'01700000-0000-0000-0000-000000000000'",
      "'03000000-0000-0000-0000-000000000000'",
    ],
    "to_timestamp(('x' || left(replace(id::text, '-', ''), 12))::bit(48)::bigint / 1000.0)",
  ],
  [
    "a snowflake id",
    "bigint",
    ["1000000000000000000", "1100000000000000000", "9000000000000000000"],
    "to_timestamp(((id >> 22) + 1288834974657) / 1000.0)",
  ],
  ["a day written as a number", "int", ["20200101", "20210101", "20990101"], "to_date(id::text, 'YYYYMMDD')"],
])(
  "a partition by %s is dropped, and the one in use is not",
  async (_, type, [first, second, third], sql) => {
    const db = await setup(`create table items (id ${type}) partition by range (id);
    create table past partition of items for values from (${first}) to (${second});
    create table present partition of items for values from (${second}) to (${third});
    create table future partition of items for values from (${third}) to (maxvalue);
    insert into items values (${first}), (${second}), (${third})`);
    expect(await db.run(dropping({ sql }))).toMatchObject({ status: "done", rows: 2, partitionsDropped: 1 });
    expect(await tree(db)).toEqual(["future", "present"]);
  },
);

test("an expired parent goes with its last sub-partition, and a tenant's stays", async () => {
  const db = await setup(`create table items (tenant int, id int, at date) partition by list (tenant);
    create table one partition of items for values in (1) partition by range (at);
    create table one_2020 partition of one for values from ('2020-01-01') to ('2021-01-01') partition by hash (id);
    create table a partition of one_2020 for values with (modulus 2, remainder 0); create table b partition of one_2020 for values with (modulus 2, remainder 1);
    insert into items select 1, n, '2020-05-05' from generate_series(1, 9) n`);
  expect((await db.run(dropping("at"))).rows).toBe(9);
  expect(await tree(db)).toEqual(["one"]);
});
