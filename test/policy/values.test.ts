import fc from "fast-check";
import { formatDuration, parseDuration, toInterval } from "../../lib/policy/values/duration.ts";
import { hasSubquery, namesIn, parseFragment } from "../../lib/policy/values/fragment.ts";
import { parseCron } from "../../lib/policy/values/schedule.ts";
import {
  readCount,
  readDuration,
  readPause,
  readShare,
  readSwitch,
} from "../../lib/policy/values/setting.ts";
import { createDatabase } from "../support/database.ts";
import { days } from "./support.ts";

describe("durations", () => {
  test("mean what they mean to PostgreSQL, and are read back from its answer", async () => {
    const { connect } = await createDatabase();
    const sql = connect({ connection: { intervalstyle: "iso_8601" } });
    const texts = [
      "90 minutes",
      "30d",
      "6 Months",
      "1 YEAR",
      "P30D",
      "P1Y2M3DT4H5M6.5S",
      "PT1M",
      "P1M",
      "100ms",
    ];

    for (const text of [
      ...texts,
      "1.5 days",
      "1.5 years",
      "0.5 mons",
      "2 weeks",
      "1 year, 6 months",
      "1h 30min",
      "720h0m0s",
      "1h30m",
      "5m30s",
    ]) {
      const duration = parseDuration(text);
      const [row] = await sql`
        select ${text}::text::interval::text as theirs, ${toInterval(duration)}::text::interval::text as ours`;
      expect([text, row.ours, parseDuration(row.theirs)]).toEqual([text, row.theirs, duration]);
    }
  });

  test.each([
    ["", "is not a duration"],
    ["P", "is not a duration"],
    ["30 days ago", "is not a duration"],
    ["1,5 days", "is not a duration"],
    ["1:30", "is not a duration"],
    ["0 days", "longer than zero"],
    ["PT0S", "longer than zero"],
    ["-1 day", "negative"],
    ["P1M-1D", "negative"],
    ["6M", "ambiguous"],
    ["1y6m", '"1 years 6 months"'],
    ["6m 2h", "ambiguous"],
    ["1y6m30s", "ambiguous"],
    ["1.000 days", "ambiguous"],
    ["30 dyas", 'Did you mean "days"?'],
  ])("%j is refused", (text, cause) => {
    expect(() => parseDuration(text)).toThrow(cause);
  });

  test("what is printed reads back the same", () => {
    const duration = fc.record({
      months: fc.nat(500),
      days: fc.nat(5000),
      seconds: fc.integer({ min: 1, max: 1e9 }).map((milliseconds) => milliseconds / 1000),
    });

    fc.assert(
      fc.property(duration, (value) => void expect(parseDuration(formatDuration(value))).toEqual(value)),
      { seed: 1 },
    );
  });
});

describe("a lookup's answer", () => {
  const query = "q";
  const age = { query, unit: "days", default: days(30), min: days(7), max: days(90) };
  const count = { query, default: 100, min: 50, max: 500 };

  test.each([
    [readDuration, age, null, days(30)],
    [readDuration, age, "null", days(30)],
    [readDuration, age, "45", days(45)],
    [readDuration, age, '"45"', days(45)],
    [readDuration, age, "45.000", days(45)],
    [readDuration, age, "1", days(7)],
    [readDuration, age, "P1Y", days(90)],
    [readDuration, age, "999999999", days(90)],
    [readDuration, age, '"2 weeks"', days(14)],
    [readPause, { query }, "0", days(0)],
    [readCount, count, "60.00", 60],
    [readCount, count, "1", 50],
    [readCount, count, "9223372036854775807", 500],
    [readShare, { query }, '"25%"', 0.25],
    [readShare, { query }, "0", 0],
    [readSwitch, { query, default: false }, null, false],
    [readSwitch, { query }, '"true"', true],
    [readSwitch, { query }, "f", false],
  ])("%#: is understood and clamped", (read, lookup, text, value) => {
    expect(read(lookup, text)).toEqual(value);
  });

  test.each([
    [readDuration, age, "0", '"0" must be longer than zero'],
    [readDuration, age, "-5", '"-5" must not be negative'],
    [readDuration, age, "", '"" is not a duration'],
    [readDuration, { query }, "30", '"30" has no unit'],
    [readCount, count, "0", '"0" must be 1 or more'],
    [readCount, count, "NaN", '"NaN" is not a whole number'],
    [readCount, { query }, null, "has no default"],
    [readShare, { query }, "50", '"50" is more than 100%'],
    [readSwitch, { query, default: true }, '""', '"" is neither true nor false'],
  ])("%#: in doubt fails, where a clamp or default would delete", (read, lookup, text, cause) => {
    expect(() => read(lookup, text)).toThrow(
      expect.objectContaining({ kind: "permanent", message: expect.stringContaining(cause) }),
    );
  });
});

describe("SQL fragments", () => {
  test.each([
    "a = ')' or b = 'it''s; $1'",
    String.raw`a = E'\')' and b = '\'`,
    '"odd)""name" and price$1 > 0',
    "a = $$ ) $$ and b = $x$ $$ ; $X$ $x$",
    "a /* ) /* ; */ ' */ and b -- (",
  ])("%s passes as it is", (sql) => {
    expect(parseFragment(sql)).toBe(sql);
  });

  test("a final semicolon goes", () => {
    expect(parseFragment(" select 1 ; ; -- done\n")).toBe("select 1");
  });

  test.each([
    ["a) or (b", "closes nothing"],
    ["(a -- )", "never closed"],
    ["a = 'b''", "never closed"],
    [String.raw`a = e'b\'`, "never closed"],
    ['"a', "never closed"],
    ["$x$ a $y$", "never closed"],
    ["a /* /* */", "never closed"],
    ["a = $1", "parameter $1"],
    ["true; drop table t", '";" inside'],
    ["/* later */ ;", "is empty"],
  ])("%s is refused", (sql, cause) => {
    expect(() => parseFragment(sql)).toThrow(cause);
  });

  test("names leave out strings, comments, functions, types and keywords", () => {
    expect(namesIn(`lower(T.Email) = 'x' and "stoppedAt"::date is not null or t.end > 1e3 -- y`)).toEqual([
      "t",
      "email",
      "stoppedAt",
      "end",
    ]);
  });

  test("a subquery is found only outside quotes", () => {
    const fragments = ["exists (SELECT 1)", "id in (table holds)", `"select" = 'select' and selected`];

    expect(fragments.map(hasSubquery)).toEqual([true, true, false]);
  });
});

describe("cron", () => {
  test("lists, ranges, steps and names are expanded", () => {
    expect(parseCron("*/20 1-5/2,22 * JAN,jun-jul fri-sun")).toMatchObject({
      minutes: [0, 20, 40],
      hours: [1, 3, 5, 22],
      months: [1, 6, 7],
      daysOfWeek: [0, 5, 6],
    });
  });

  test.each([
    ["@hourly", "0 * * * *"],
    ["@Daily", "0 0 * * *"],
    ["@weekly", "0 0 * * sun"],
    ["@monthly", "0 0 1 * *"],
    ["@yearly", "0 0 1 jan *"],
  ])("%s is %s", (nickname, cron) => {
    expect(parseCron(nickname)).toEqual(parseCron(cron));
  });

  test.each(["0", "7", "SUN"])("%s is Sunday", (day) => {
    expect(parseCron(`0 3 * * ${day}`).daysOfWeek).toEqual([0]);
  });

  test.each([
    ["fri/2", [0, 5]],
    ["*/3", [0, 3, 6]],
    ["0-sun", [0]],
    ["sun-sun", [0]],
    ["wed,sat-sun", [0, 3, 6]],
  ])("the days of the week %s are %j", (days, values) => {
    expect(parseCron(`0 3 * * ${days}`).daysOfWeek).toEqual(values);
  });

  test.each([
    ["0 3 * * ? *", "five fields"],
    ["@reboot", "@daily"],
    ["0 3 1 * 1", "both day fields"],
    ["60 3 * * *", '"60" for the minute'],
    ["*/90 * * * *", '"*/90" for the minute'],
    ["*/0 * * * *", '"*/0" for the minute'],
    ["0 22-2 * * *", '"22-2" for the hour'],
    ["0 3 L * *", "for the day of the month"],
    ["0 3 15W * *", "for the day of the month"],
    ["0 3 * * 1#2", "for the day of the week"],
    ["0 3 * * 5L", "for the day of the week"],
    ["0 3 * 13 *", '"13" for the month'],
    ["0 3 30 2 *", "never comes"],
  ])("%s is refused", (cron, cause) => {
    expect(() => parseCron(cron)).toThrow(cause);
  });
});
