import { execFileSync } from "node:child_process";
import { setup } from "../support/engine.ts";
import { duckdb, newFolder, parquet } from "./duckdb.ts";

const asText = {
  duck: "VARCHAR",
  ours: "encode(convert_to(format('%s', $), 'UTF8'), 'hex')",
  theirs: "lower(hex($))",
};
const asInteger = (duck) => ({ duck, ours: "$::text", theirs: "$::varchar" });
const asMicroseconds = (duck) => ({
  duck,
  // Days and time of day apart, since `extract(epoch)` rounds the last years.
  ours: `case when isfinite($) then (($::date - '1970-01-01')::numeric * 86400000000
    + (extract(epoch from $::time) * 1000000)::bigint)::text else $::text end`,
  theirs: "case when isfinite($) then epoch_us($)::varchar else $::varchar end",
});
const asBits = (duck, send, write) => ({
  duck,
  ours: `case when $ = 'NaN' then 'NaN' else encode(${send}($), 'hex') end`,
  theirs: "$",
  shown(value) {
    const bytes = Buffer.alloc(8);
    return Number.isNaN(value) ? "NaN" : bytes.subarray(0, bytes[write](value)).toString("hex");
  },
});

const MOMENTS = [
  "2024-02-29 23:59:59.999999",
  "1969-12-31 23:59:59.000001",
  "2001-01-01 00:00:00.1",
  "0001-01-01 00:00:00",
  "0099-12-31 12:00:00",
  "9999-12-31 23:59:59.999999",
];
const FLOATS = ["0", "-0", "0", "-0", "0", "-0", "0.1", "NaN", "Infinity", "-Infinity"];
const TEXTS = [
  "",
  " ",
  "NULL",
  'a "b", (c) \\ {d}',
  "line\nbreak\r\ttab",
  "\ufeffhé 🙂 \u2028",
  "\\N",
  '""',
  "x".repeat(70_000),
];

/** For each type: how both sides put a value into comparable words, and the values. */
const TYPES = {
  boolean: [asInteger("BOOLEAN"), ["true", "false"]],
  smallint: [asInteger("SMALLINT"), ["-32768", "32767", "0"]],
  integer: [asInteger("INTEGER"), ["-2147483648", "2147483647"]],
  bigint: [asInteger("BIGINT"), ["-9223372036854775808", "9223372036854775807", "9007199254740993"]],
  positive: [asInteger("BIGINT"), ["9007199254740993"]],
  real: [
    asBits("FLOAT", "float4send", "writeFloatBE"),
    [...FLOATS, "3.4028235e38", "1e-45", "7.038531e-26", "-7.038531e-26"],
  ],
  "double precision": [
    asBits("DOUBLE", "float8send", "writeDoubleBE"),
    [...FLOATS, "1.7976931348623157e308", "5e-324", "0.30000000000000004"],
  ],
  date: [
    {
      duck: "DATE",
      ours: "case when isfinite($) then ($ - '1970-01-01')::text else $::text end",
      theirs: "case when isfinite($) then ($ - date '1970-01-01')::varchar else $::varchar end",
    },
    MOMENTS,
  ],
  timestamp: [asMicroseconds("TIMESTAMP"), MOMENTS],
  timestamptz: [
    asMicroseconds("TIMESTAMP WITH TIME ZONE"),
    [...MOMENTS, "1883-11-18 12:00:00.000001-07:52:58"],
  ],
  numeric: [asText, ["123456789012345678901234567890123456789012.000000000000000000010", "NaN", "-0.0"]],
  "numeric(12,2)": [asText, ["-9999999999.99", "1", "NaN"]],
  text: [asText, TEXTS],
  "varchar(20)": [asText, ["a ", ""]],
  "char(5)": [asText, ["ab"]],
  bpchar: [asText, ["ab  "]],
  uuid: [asText, ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"]],
  bytea: [asText, ["\\x00ff275c22", ""]],
  json: [asText, ['{"b": 1,  "a": 1e400, "a": "\\u00e9"}', "null"]],
  jsonb: [asText, ['{"n": 12345678901234567890.10, "s": "\\""}', "null", '""']],
  "integer[]": [asText, ["{}", "{1,NULL}", "[0:1][0:0]={{1},{2}}"]],
  "text[]": [asText, ['{"a b","\\"",NULL,"NULL",""}']],
  time: [asText, ["24:00:00", "01:02:03.000004"]],
  timetz: [asText, ["01:02:03+05:45"]],
  interval: [asText, ["1 year -2 days 00:00:00.000003"]],
  inet: [asText, ["192.0.2.1", "2001:db8::/32"]],
  tstzrange: [asText, ["[2020-01-01,infinity)", "empty"]],
  tsvector: [asText, ["a:1 'b c':2"]],
  money: [asText, ["1234.56"]],
  "bit varying": [asText, ["0101", ""]],
  point: [asText, ["(0.1,-0)"]],
  mood: [asText, ["so, so"]],
  pair: [asText, ['(1,"a b")', "(,)"]],
};

const quoted = (value) => (value === undefined ? "null" : `'${value.replaceAll("'", "''")}'`);
const policyTo = (to) => ({
  table: "t",
  where: "true",
  guard: false,
  actions: [{ archive: { to } }, "delete"],
});

/** Has pyarrow read each file and write it anew, so that what is compared is what pyarrow understood. */
const REWRITE = `
import pathlib, sys, pyarrow.parquet as parquet
for path in pathlib.Path(sys.argv[1]).rglob("*.parquet"):
    parquet.write_table(parquet.ParquetFile(path).read(), path)`;

test.each([
  ["DuckDB", "in one statement", {}],
  ["DuckDB", "under a lock, beside undo", { undo: "1 day", pace: { batchSize: 4 } }],
  ...(process.env.PYTHON_BIN ? [["pyarrow", "in one statement", {}]] : []),
])("%s reads every type back exactly, when rows go %s", async (reader, _, more) => {
  const types = Object.entries(TYPES);
  const rows = Array.from(
    { length: 16 },
    (_, id) => `(${id}, ${types.map(([, [, values]]) => quoted(values[id]))})`,
  );
  const db = await setup(`
    set timezone = 'UTC';
    create domain positive as bigint check (value > 0);
    create type mood as enum ('so, so');
    create type pair as (n int, s text);
    create table t (id int primary key, ${types.map(([type]) => `"${type}" ${type}`)});
    insert into t values ${rows};
    do $$ begin
      execute format('alter database %I set timezone = ''Asia/Kathmandu''', current_database());
      execute format('alter database %I set datestyle = ''German''', current_database());
      execute format('alter database %I set extra_float_digits = -3', current_database());
    end $$`);
  const each = (words) => types.map(([type, [how]]) => words(how).replaceAll("$", `"${type}"`));
  const expected = await db.sql.begin(async (sql) => {
    await sql.unsafe(
      "set local timezone = 'UTC'; set local datestyle = 'ISO'; set local intervalstyle = iso_8601; set local extra_float_digits = 3",
    );
    return sql
      .unsafe(
        `select ${each(({ ours }) => `case when num_nonnulls($) = 1 then ${ours} end`)} from t order by id`,
      )
      .values();
  });
  const to = newFolder();

  expect(await db.run({ ...policyTo(to), ...more })).toMatchObject({ status: "done", rows: 16 });

  if (reader === "pyarrow") execFileSync(process.env.PYTHON_BIN, ["-c", REWRITE, to]);
  const from = parquet(to, "public.t");
  const read = await duckdb(`select ${each(({ theirs }) => theirs)} from ${from} order by id`);
  const [duckTypes] = await duckdb(`select ${each(() => "typeof($)")} from ${from}`);
  for (const [index, [type, [{ duck, shown = (value) => value }]]] of types.entries()) {
    expect([
      type,
      duckTypes[index],
      ...read.map((row) => (row[index] === null ? null : shown(row[index]))),
    ]).toEqual([type, duck, ...expected.map((row) => row[index])]);
  }
});

test.each(["timestamp", "date"])(
  "a %s that readers cannot take is kept as text beside the nearest that they can",
  async (type) => {
    const db = await setup(`create table t (id serial, a ${type});
    insert into t (a) values ('2020-01-02'), ('294276-12-31'), ('infinity'), ('-infinity'), ('4713-01-01 BC')`);
    const exact = await db.column("select case when id > 1 then a::text end from t order by id");
    const to = newFolder();

    await db.run(policyTo(to));

    expect(await duckdb(`select year(a)::int, a__text from ${parquet(to, "public.t")} order by id`)).toEqual(
      [2020, 9999, 9999, 1, 1].map((year, index) => [year, exact[index]]),
    );
  },
);
