import { expect, test } from "@jest/globals";
import { EXPIRED } from "./observe.ts";
import { faultsOf } from "./oracle.ts";

const link = (name, onDelete) => ({
  name,
  onDelete,
  child: "cards",
  parent: "teams",
  join: { [name]: "id" },
});
const schema = {
  tables: [{ name: "teams" }, { name: "cards" }],
  links: [link("owner", "cascade"), link("editor", "set null"), link("watcher", "trigger")],
  triggers: [],
};

const row = (table, uid, values = {}, facts = []) => ({
  ...{ id: `${table} ${uid}`, table, facts },
  values: { uid, id: uid, note: "a", lost: 0, ...values },
});
const card = (uid, values, facts) =>
  row("cards", uid, { owner: null, editor: null, watcher: null, ...values }, facts);

const BEFORE = [
  ...[row("teams", 1, {}, [EXPIRED]), row("teams", 2), row("teams", 3, {}, [EXPIRED, "pinned"])],
  ...[card(1, { owner: 1 }, ["pinned", EXPIRED]), card(2, { editor: 1 }), card(3, { watcher: 1 })],
];
const AFTER = [BEFORE[1], BEFORE[2], card(2), row("teams_attic", 1)];

const POLICY = {
  table: "teams",
  keep: [{ where: "pinned" }],
  actions: [{ copy: { into: "teams_attic" } }, { delete: {} }],
};
const REPORT = {
  ...{ name: "p", status: "done", rows: 1, blocked: 0, errors: [] },
  alsoDeleted: [{ table: "cards", rows: 2 }],
  alsoUpdated: [{ table: "cards", rows: 1 }],
  alsoInserted: [{ table: "teams_attic", rows: 1 }],
};

/** The faults of a sound run, in which team 1 goes, after these parts of it have been replaced. */
function faultsWith({ after = AFTER, policy = {}, others = {}, tables = {}, report = {} }) {
  const byId = (rows) => new Map(rows.map((each) => [each.id, each]));
  return faultsOf(
    { tables, policies: { p: { ...POLICY, ...policy }, ...others } },
    {
      result: { policies: [{ ...REPORT, ...report }] },
      steps: [{ policy: "p", schema, before: byId(BEFORE), after: byId(after) }],
      unclaimed: { size: 0 },
    },
  );
}

const without = (id) => AFTER.filter((each) => each.id !== id);
const keeper = { table: "cards", keep: [{ where: "pinned" }], actions: [{ delete: {} }] };
const copier = { table: "cards", actions: [{ copy: { into: "cards_attic" } }, { delete: {} }] };

test.each([
  ["a sound run", {}],
  ["a rule that is overridden", { others: { keeper, copier }, policy: { overrides: ["keeper", "copier"] } }],
  ["a derived table under undo", { policy: { undo: "1 day" }, tables: { cards: { derived: true } } }],
])("the oracle accepts %s", (_, parts) => {
  expect(faultsWith(parts)).toEqual([]);
});

test.each([
  ["a kept row was deleted: teams 3", { after: without("teams 3") }],
  ["a kept row was deleted: cards 1", { others: { keeper } }],
  [
    "a kept row was deleted: teams 1",
    { tables: { teams: { keep: [{ related: "cards", join: { owner: "id" }, where: "pinned" }] } } },
  ],
  ["a row was deleted that was not the file's to delete: teams 2", { after: without("teams 2") }],
  ["a row was deleted that was not the file's to delete: cards 2", { after: without("cards 2") }],
  ["a trigger deleted a row that undo cannot bring back: cards 3", { policy: { undo: "1 day" } }],
  [
    "a row was changed that was not the file's to change: teams 2 note",
    { after: [...AFTER, row("teams", 2, { note: null })] },
  ],
  [
    "a row was inserted that was not the file's to insert: teams_attic 2",
    { after: [...AFTER, row("teams_attic", 2)] },
  ],
  ["a row went without its copy: teams 1", { after: [...AFTER, row("teams_attic", 1, { note: "b" })] }],
  ["a row went without its copy: cards 1", { others: { copier } }],
  ["a row refers to one that went: cards 1", { after: [...AFTER, BEFORE[3]] }],
  ["the deleted rows are miscounted: cards (0 reported, 2 seen)", { report: { alsoDeleted: [] } }],
  ["the deleted rows are miscounted: teams (2 reported, 1 seen)", { report: { rows: 2 } }],
  ["the updated rows are miscounted: cards (0 reported, 1 seen)", { report: { alsoUpdated: [] } }],
  ["the inserted rows are miscounted: teams_attic (0 reported, 1 seen)", { report: { alsoInserted: [] } }],
  ["a refused policy changed rows: p", { report: { status: "refused" } }],
  ["a policy failed without saying why: p", { report: { status: "failed" } }],
  ["a policy is done, and left more rows than it says are blocked: teams 1", { after: BEFORE }],
  ["a policy is done, and left a row that nothing refers to: teams 3", { policy: { keep: [] } }],
])("the oracle notices that %s", (fault, parts) => {
  expect(faultsWith(parts)).toContain(`p: ${fault}`);
});
