import { fileWith, problemsIn } from "./support.ts";

const only = (cause) => [expect.stringContaining(cause)];

test.each([
  ["", "the policy has no where, expire or keep"],
  ["keep: []", "the policy has no where, expire or keep"],
  ["where:", "where is empty."],
  ["where: '  '", "where is empty."],
  ["where: -- to do", "where is empty."],
  ["where: x\nkeep:", "keep is empty."],
  ["where: x\nexpire: {}", "expire needs after, at or beyondNewest."],
  ["where: [[a]]", "not a list."],
  ["where: a) or (b", 'where has a ")" that closes nothing.'],
  ["where: x\nkeeps: []", 'the policy has an unknown key "keeps". Did you mean "keep"?'],
  ["where: x\ngroup_by: g", 'Did you mean "groupBy"?'],
  ["age: a\nexpire: { afer: 1d }", 'expire has an unknown key "afer". Did you mean "after"?'],
  ["where: x\nkeep: [{ wher: y }]", 'keep[0] has an unknown key "wher". Did you mean "where"?'],
  ["expire: { after: 1d }", "expire.after needs age"],
  ["expire: { beyondNewest: 1 }", "expire.beyondNewest needs age"],
  ["keep: { newest: 1 }", "keep[0].newest needs age"],
  ["age: a\nexpire: { after: 30 }", 'expire.after "30" has no unit'],
  ["age: a\nexpire: { after: 0 }", 'expire.after "0" must be longer than zero.'],
  ["age: a\nexpire: { after: 30m }", 'is ambiguous. Write "30 minutes" or "30 months".'],
  ["age: a\nexpire: { after: 9999 years }", "is longer than 5,000 years."],
  ["age: a\nexpire: { beyondNewest: 0 }", '"0" must be 1 or more.'],
  ["age: a\nexpire: { beyondNewest: 1.000 }", "without a thousands separator"],
  ["age: a\nexpire: { beyondNewest: 2.5 }", "is not a whole number"],
  ["age: a\nexpire: { beyondNewest: { query: q, unit: days } }", 'unknown key "unit"'],
  ["age: a\nexpire: { beyondNewest: { query: q, min: 9, max: 8 } }", "min is more than max."],
  ["age: a\nexpire: { beyondNewest: { query: q, min: 9, default: 8 } }", "default is less than min."],
  ["age: a\nexpire: { after: { query: q, max: 1 year, default: 400d } }", "default is more than max."],
  ["age: a\nexpire: { after: { query: q, default: 30 } }", 'default "30" has no unit'],
  ["age: a\nexpire: { after: { default: 1d } }", "expire.after.query is missing."],
  ["age: a\nkeep: { newest: 1, where: x }", "takes no other rule beside it"],
  ["keep: { where: x, join: { a: b } }", "join needs related"],
  ["expire: { at: { column: a, unit: days } }", "must be seconds, milliseconds, microseconds or nanoseconds"],
  ["expire: { at: { sql: a, unit: seconds } }", "goes with column, not with sql"],
  ["expire: { at: { column: a, unit: seconds, timezone: UTC } }", "does not go with unit"],
  ["expire: { at: { column: a, timezone: '+07:00' } }", "is not a time zone name"],
  ["expire: { at: { column: a, timezone: Asia/Bankok } }", 'Did you mean "Asia/Bangkok"?'],
  ["where: x\ntenant: select 1", "tenant names the owner of a group, so it needs groupBy."],
  ["where: x\nguard: { per: group }", "needs groupBy"],
  ["where: x\nguard: { maxShare: 50 }", "is more than 100%"],
  ["where: x\nguard: { maxRows: 0 }", "must be 1 or more"],
  ["where: x\nguard: 20%", "Write { maxShare: 20% }."],
  ["where: x\nenabled: maybe", "is neither true nor false"],
  ["where: x\nenabled: { query: q, max: 1 }", 'unknown key "max"'],
  ["where: x\npace: { pause: 100 }", "has no unit"],
  ["where: x\nundo: 0", "must be longer than zero"],
  ["where: x\nundo: true", "is not a duration"],
])("the rule %j is refused", (body, cause) => {
  expect(problemsIn(fileWith(`${body}\nactions: [delete]`))).toEqual(only(cause));
});

const withActions = (actions) =>
  problemsIn(fileWith(`where: state = 1\nage: seen\nkeep: { where: t.Pinned }\nactions: [${actions}]`));
const COLLECTION = "{ deleteCollection: c }";
const OBJECTS = "{ deleteObjects: { bucket: files, key: k }, related: photos }";

test.each([
  ["", "actions is empty."],
  ["delet", 'Did you mean "delete"?'],
  ["set", "needs its details"],
  ["{ delete: false }", "cannot be false"],
  ["{ if: true }", "needs one of"],
  ["{ set: { a: 1 }, delete: true }", "in one item"],
  ["delete, { set: { a: 1 } }", "actions[1] comes after delete"],
  ["{ copy: { into: x, columns: { a: a } } }", "no action after it"],
  ["{ set: {} }", "set is empty."],
  ["{ set: { a: md5(a) } }", 'looks like SQL. Write { sql: "md5(a)" }'],
  ["{ set: { a: now() + interval '1 day' } }", "looks like SQL"],
  ["{ set: { a: {} } }", "Write JSON or an array as text"],
  ["{ set: { a: [] } }", "not a list"],

  ["{ set: { a: 1 } }, { set: { A: 2 } }", "also written by an earlier set"],
  ["{ set: { a: 1 }, related: r }, { set: { a: 2 }, related: public.R }", "also written by an earlier set"],
  [`{ set: { C: null } }, ${COLLECTION}, delete`, "overwritten before deleteCollection reads it"],
  [`{ set: { k: null }, related: photos }, ${OBJECTS}, delete`, "overwritten before deleteObjects"],
  [
    `{ set: { k: x } }, { deleteObjects: { bucket: files, under: { sql: "k || '/'" } } }, delete`,
    "overwritten",
  ],
  [
    "{ set: { c: null } }, { deleteFaces: { collection: { column: c }, face: f }, related: r }, delete",
    "overwritten",
  ],
  [
    `{ set: { owner: null } }, { deleteObjects: { bucket: files, key: k }, related: r, join: { o: owner } }, delete`,
    "overwritten",
  ],
  [`{ set: { state: 2 } }, ${COLLECTION}, delete`, "would stop matching half done"],
  [`{ set: { seen: null } }, ${COLLECTION}, delete`, "would stop matching half done"],
  [`{ set: { pinned: true } }, ${COLLECTION}, delete`, "would stop matching half done"],
  [COLLECTION, "would never finish"],
  [`${COLLECTION}, { set: { a: 1 }, related: r }`, "would never finish"],
  [`${COLLECTION}, { delete: true, if: { query: q } }`, "would never finish"],
  [
    `{ deleteObjects: { bucket: files, under: { sql: "concat('a', '/')::text" } } }, delete`,
    "same for every row",
  ],
  ["{ deleteObjects: { bucket: files, under: uploads/ } }, delete", "same for every row"],
  ["{ deleteObjects: { bucket: files } }, delete", "takes either key or under"],
  ["{ deleteObjects: { bucket: files, key: k, under: u } }, delete", "takes either key or under"],
  ["{ deleteObjects: { bucket: 's3://files', key: k } }, delete", "bucket's bare name"],
  ["{ deleteObjects: { bucket: files, key: k, prefix: '*' } }, delete", "without *"],
  ["{ deleteCollection: { id: c, prefix: 'e-*' } }, delete", "must be made of letters"],
  ["{ deleteFaces: { collection: people, face: f, prefix: e } }, delete", "does not start with prefix"],
])("the actions [%s] are refused", (actions, cause) => {
  expect(withActions(actions)).toEqual(only(cause));
});

test.each([
  `${COLLECTION}, { set: { c: null, state: 2 } }`,
  `${OBJECTS}, { set: { k: null }, related: photos }`,
  `{ set: { k: null } }, ${OBJECTS}, delete`,
  `{ set: { state: 2 }, related: photos }, ${COLLECTION}, delete`,
  "{ deleteCollection: c, if: { query: q } }, { set: { c: null }, if: { query: q } }",
  "{ set: { a: 1 } }, { set: { a: 2 }, related: r }",
])("the actions [%s] are sound", (actions) => {
  expect(withActions(actions)).toEqual([]);
});

test.each(['"*"', '"a b"', '"-x"', '"$(x)"', "2024", "a".repeat(64)])(
  "a policy cannot be named %s",
  (name) => {
    expect(problemsIn(`policies: { ${name}: { table: t, where: x, actions: delete } }`)).toEqual(
      only("needs another name"),
    );
  },
);

test("every problem is reported at once, in the order of the lines", () => {
  const text = [
    "version: 2",
    "policies:",
    "  first:",
    "    table: a",
    "    table: b",
    "    expire: { after: 30m }",
    "    gaurd: false",
    "    actions: [delete]",
    "  second:",
    "    table: b",
    "    expire:",
    "      beyondNewest: 5",
    "    actions:",
    "      - delete",
    "      - delete",
    "  third:",
    "    where: x",
  ].join("\n");

  expect(problemsIn(text)).toEqual([
    'r.yaml:1: version "2" is not one that this release reads. It reads version 1.',
    'r.yaml:5: the key "table" is given twice, first on line 4.',
    'r.yaml:6 first: expire.after "30m" is ambiguous. Write "30 minutes" or "30 months".',
    'r.yaml:7 first: the policy has an unknown key "gaurd". Did you mean "guard"?',
    "r.yaml:12 second: expire.beyondNewest needs age, to say which column dates a row.",
    "r.yaml:15 second: actions[1] comes after delete, when the row is gone.",

    "r.yaml:16 third: actions is missing.",
  ]);
});

test("a misspelt key is not also reported as missing", () => {
  expect(problemsIn("policies:\n  p:\n    tabel: t\n    where: x\n")).toEqual([
    "r.yaml:2 p: actions is missing.",
    'r.yaml:3 p: the policy has an unknown key "tabel". Did you mean "table"?',
  ]);
});
