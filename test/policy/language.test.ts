import { describe, expect, test } from "@jest/globals";
import { loadPolicyFile, parsePolicyObject, parsePolicyText } from "../../lib/actions/index.ts";
import { describePolicy } from "../../lib/policy/describe.ts";
import { days, fileWith, policyOf, problemsOf } from "./support.ts";

const deleting = (body) => policyOf(`${body}\nactions: [delete]`);
const asJson = (parsed) => JSON.parse(JSON.stringify(parsed));
const actionsOf = (actions) => asJson(policyOf(`where: done\nactions: ${actions}`).actions);

test("a minimal file gets every default", () => {
  const { schedule, rekognition, policies } = parsePolicyText(fileWith("where: done\nactions: [delete]"));

  expect(asJson({ schedule, rekognition, policies })).toEqual({
    schedule: { cron: "0 3 * * *", timezone: "UTC" },
    rekognition: { callsPerSecond: 5 },
    policies: [
      {
        name: "p",
        table: "t",
        where: "done",
        groupBy: [],
        expire: {},
        keep: [],
        enabled: true,
        guard: { per: "table" },
        pace: {},
        actions: [{ kind: "delete", with: [], if: true }],
      },
    ],
  });
});

test("the top-level settings are read", () => {
  const file = parsePolicyText(`
    schedule: { cron: "30  2 * * MON", timezone: asia/bangkok }
    rekognition: { callsPerSecond: 50 }
    policies: {}`);

  expect(file.schedule).toEqual({ cron: "30 2 * * MON", timezone: "Asia/Bangkok" });
  expect(file.rekognition).toEqual({ callsPerSecond: 50 });
});

test.each([
  ["created_at", [{ column: "created_at" }]],
  ["[a, b]", [{ column: "a" }, { column: "b" }]],
  ["{ column: a, unit: ms }", [{ column: "a", unit: "milliseconds" }]],
  ["{ column: a, timezone: Asia/Kolkata }", [{ column: "a", timezone: "Asia/Kolkata" }]],
  ['[{ sql: "greatest(a, b)" }, c]', [{ sql: "greatest(a, b)" }, { column: "c" }]],
])("age and expire.at read %s", (written, moment) => {
  const policy = deleting(`age: ${written}\nexpire: { at: ${written} }`);

  expect([policy.age, policy.expire.at]).toStrictEqual([moment, moment]);
});

test("each kind of keep rule is told apart", () => {
  const { keep } = deleting(
    "age: a\nkeep: [{ where: x }, { related: r }, { related: r, join: { k: id }, where: y }, { newest: 3 }]",
  );

  expect(keep).toStrictEqual([
    { kind: "where", where: "x" },
    { kind: "related", related: { table: "r" } },
    { kind: "related", related: { table: "r", join: { k: "id" } }, where: "y" },
    { kind: "newest", count: 3 },
  ]);
});

test.each([
  ["expire: { at: e }", undefined],
  ["expire: { at: e }\nguard: true", { per: "table" }],
  ["age: a\nexpire: { at: e, after: 1d }", { per: "table" }],
  ["where: x\nguard: false", false],
  ["where: x\nguard: { maxShare: 7%, maxRows: 10 }", { per: "table", maxShare: 0.07, maxRows: 10 }],
  ["where: x\ngroupBy: g\nguard: { maxShare: 0.5, per: Group }", { per: "group", maxShare: 0.5 }],
])("the guard of %j", (body, guard) => {
  expect(deleting(body).guard).toStrictEqual(guard);
});

test("a lookup's bounds may be bare numbers of its unit, or durations", () => {
  const { expire } = deleting(
    "age: a\nexpire: { after: { query: select 1;, unit: Day, default: 30, min: 1 week } }",
  );

  expect(expire.after).toStrictEqual({ query: "select 1", unit: "days", default: days(30), min: days(7) });
});

test("pace and undo are read, and a pause may be zero", () => {
  const policy = deleting("where: x\npace: { batchSize: 1_000, pause: 0, replicaLag: 2s }\nundo: 1w");

  expect(policy.pace).toEqual({ batchSize: 1000, pause: days(0), replicaLag: { ...days(0), seconds: 2 } });
  expect(policy.undo).toEqual(days(7));
  expect(deleting("where: x\nundo: false")).not.toHaveProperty("undo");
});

test.each(["delete", "[DELETE]", "[{ delete: }]", "[{ delete: {} }]", "[{ delete: true }]"])(
  "%s is a plain delete",
  (actions) => {
    expect(actionsOf(actions)).toStrictEqual([{ kind: "delete", with: [], if: true }]);
  },
);

test("an action takes its switch beside it", () => {
  expect(actionsOf("[{ delete: { with: photos }, if: { query: select on_, default: no } }]")).toStrictEqual([
    { kind: "delete", with: ["photos"], if: { query: "select on_", default: false } },
  ]);
});

test("set keeps every digit of a literal, and tells stamps and SQL from text", () => {
  const [{ values }] = actionsOf(`
    - set:
        big: 9007199254740993
        price: 1.10
        code: 007
        flag: false
        word: "null"
        day: 2020-01-01
        empty: ""
        nothing: null
        stamp: NOW()
        also: current_timestamp
        hash: { sql: md5(email) }
        text: { literal: now() }`);

  const literal = (text) => ({ kind: "literal", text });
  expect(values).toStrictEqual({
    big: literal("9007199254740993"),
    price: literal("1.10"),
    code: literal("007"),
    flag: literal("false"),
    word: literal("null"),
    day: literal("2020-01-01"),
    empty: literal(""),
    nothing: { kind: "null" },
    stamp: { kind: "now" },
    also: { kind: "now" },
    hash: { kind: "sql", sql: "md5(email)" },
    text: literal("now()"),
  });
});

test("the external actions are read in their short and long forms", () => {
  const actions = actionsOf(`
    - deleteCollection: c
    - deleteCollection: { id: c, prefix: event- }
    - deleteFaces: { collection: people, face: f }
      related: faces
      join: { owner: id }
    - deleteFaces: { collection: { column: c }, face: f, prefix: e, related: faces }
    - deleteObjects: { bucket: files, key: [k, { sql: "k || '.small'" }], prefix: up/ }
    - deleteObjects: { bucket: files, under: folder, versions: all }
    - delete`);

  expect(actions.slice(0, -1).map(({ if: _, ...action }) => action)).toStrictEqual([
    { kind: "deleteCollection", id: { column: "c" } },
    { kind: "deleteCollection", id: { column: "c" }, prefix: "event-" },
    {
      kind: "deleteFaces",
      collection: { name: "people" },
      face: { column: "f" },
      related: { table: "faces", join: { owner: "id" } },
    },
    {
      kind: "deleteFaces",
      collection: { column: "c" },
      face: { column: "f" },
      prefix: "e",
      related: { table: "faces" },
    },
    {
      kind: "deleteObjects",
      bucket: "files",
      objects: { keys: [{ column: "k" }, { sql: "k || '.small'" }] },
      prefix: "up/",
      allVersions: false,
    },
    { kind: "deleteObjects", bucket: "files", objects: { under: { column: "folder" } }, allVersions: true },
  ]);
});

describe("a policy given as an object", () => {
  const setting = (value) => ({
    policies: { p: { table: "t", where: "x", actions: [{ set: { a: value } }] } },
  });

  test.each(["photo-events", "team-reader", "synced-reader"])(
    "%s survives a trip through JSON",
    (example) => {
      const file = loadPolicyFile(`examples/${example}/retention.yaml`);
      const again = parsePolicyObject(JSON.parse(JSON.stringify(file.document)));

      expect([again.schedule, again.policies]).toStrictEqual([file.schedule, file.policies]);
    },
  );

  test("may hold a bigint", () => {
    const [{ actions }] = parsePolicyObject(setting(2n ** 63n - 1n)).policies;

    expect(actions[0].values.a).toEqual({ kind: "literal", text: "9223372036854775807" });
  });

  test.each([
    [2 ** 60, "more digits than a JavaScript number holds"],
    [Number.NaN, "not a value that JSON can hold"],
    [() => 1, "not a value that JSON can hold"],
    [new Date(0), "not a value that JSON can hold"],
  ])("may not hold %p", (value, cause) => {
    expect(problemsOf(() => parsePolicyObject(setting(value)))).toEqual([expect.stringContaining(cause)]);
  });

  test("may not hold itself", () => {
    const config = { policies: {} };
    config.policies.p = config;

    expect(problemsOf(() => parsePolicyObject(config))).toEqual([expect.stringContaining("32 levels")]);
  });
});

test.each([
  [
    "age: a\nwhere: x or y\nexpire: { after: 18 months, at: e }\nkeep: [{ newest: 1500 }, { where: pinned }]\nactions: delete",
    "Delete rows of t where (x or y) and either a is older than 18 months or e has passed, except the newest 1,500 and rows where pinned.",
  ],
  [
    "where: x\nactions: [{ deleteObjects: { bucket: files, key: k }, related: photos }, { delete: { with: photos } }]",
    "For rows of t where x: delete the objects in s3://files at k of their photos, then delete them with their photos.",
  ],
])("a policy reads as one sentence", (body, sentence) => {
  expect(describePolicy(policyOf(body))).toBe(sentence);
});
