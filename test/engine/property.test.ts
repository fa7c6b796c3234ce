import fc from "fast-check";
import { archived, newFolder } from "../archive/duckdb.ts";
import { OUR_NAMES, setup } from "../support/engine.ts";
import { model } from "./model.ts";

const SEED = Number(process.env.PROPERTY_SEED ?? 20261225);
const CASES = Number(process.env.PROPERTY_CASES ?? 60);

/** Each key sorts as `id` does, since a tie in age is broken by key. */
const KEYS = {
  bigint: { columns: ["k bigint"], values: (id) => [`${9007199254740992n + BigInt(id)}`] },
  uuid: {
    columns: ["k uuid"],
    values: (id) => [`'00000000-0000-4000-8000-${String(id).padStart(12, "0")}'`],
  },
  text: { columns: ["k text"], values: (id) => [`'it''s "{,\\ ${String(id).padStart(3, "0")}'`] },
  composite: { columns: ["k int", "j text"], values: (id) => [id >> 2, `'${id & 3}'`] },
  none: { columns: ["k int"], values: (id) => [id] },
};

/** A row of age N is N and a half days old, and `after` is whole days, so no row is on the edge. */
const ago = (days) => `(now() - interval '${days} days 12 hours')`;
const AGES = {
  zoned: { type: "timestamptz", value: ago, age: "createdAt" },
  zoneless: {
    type: "timestamp",
    value: (days) => `${ago(days)} at time zone 'Pacific/Kiritimati'`,
    age: { column: "createdAt", timezone: "Pacific/Kiritimati" },
  },
  date: { type: "date", value: (days) => `(now() at time zone 'UTC')::date - (${days})`, age: "createdAt" },
  epoch: {
    type: "bigint",
    value: (days) => `extract(epoch from ${ago(days)}) * 1000`,
    age: { column: "createdAt", unit: "milliseconds" },
  },
};

const maybe = (arbitrary) => fc.option(arbitrary, { freq: 2 });
const rarely = fc.constantFrom(false, false, false, true);
const row = fc.record({
  group: fc.constantFrom("a", "b", null),
  age: fc.option(fc.nat(9), { freq: 8 }),
  expired: fc.constantFrom(true, false, null),
  live: fc.constantFrom(true, true, true, false, null),
  pinned: fc.constantFrom(true, false, false, null, null),
  marks: fc.array(rarely, { maxLength: 2 }),
  ordered: rarely,
  mentioned: rarely,
  /** Each piece is the list of its chips, by whether they are pinned. */
  pieces: fc.array(
    fc.array(
      fc.nat(9).map((n) => n === 5),
      { maxLength: 3 },
    ),
    { maxLength: 2 },
  ),
});

const scenario = fc
  .record({
    key: fc.constantFrom(...Object.keys(KEYS)),
    time: fc.constantFrom(...Object.keys(AGES)),
    partitioned: rarely,
    indexed: fc.boolean(),
    children: fc.boolean(),
    rows: fc.array(row, { maxLength: 30, size: "max" }),
    batchSize: maybe(fc.integer({ min: 2, max: 7 })),
    undo: fc.boolean(),
    family: maybe(
      fc.record({
        action: fc.constantFrom("all", "gradually", "related", null),
        keepChips: fc.boolean(),
        resources: fc.boolean(),
      }),
    ),
    archive: rarely,
    rule: fc.record({
      where: fc.boolean(),
      grouped: fc.boolean(),
      after: maybe(fc.integer({ min: 1, max: 8 })),
      at: rarely,
      beyondNewest: maybe(fc.integer({ min: 1, max: 5 })),
      keepPinned: fc.boolean(),
      keepStarred: fc.boolean(),
      keepNewest: maybe(fc.integer({ min: 1, max: 4 })),
      action: fc.constantFrom("delete", "copy", "with", "set", "call"),
    }),
  })
  .map((drawn) => {
    const family = drawn.key === "none" ? null : drawn.family;
    const children = (drawn.children && drawn.key !== "none") || family !== null;
    const rows = drawn.rows.map((each, id) => ({
      ...each,
      id,
      pieces: (family ? each.pieces : []).map((chips, piece) =>
        chips.map((pinned, chip) => ({ id: id * 100 + piece * 10 + chip, pinned })),
      ),
      ...(children ? {} : { marks: [], ordered: false, mentioned: false }),
    }));
    const { rule } = drawn;
    const isDeleted = rule.action !== "set";
    return {
      ...drawn,
      children,
      family,
      rows,
      to: drawn.archive && isDeleted && newFolder(),
      // Without a key, ties are broken by address, which is the order of insertion only within one leaf.
      partitioned: drawn.partitioned && drawn.key !== "none",
      // Rows of one age share a leaf.
      byTime: drawn.key === "none" && rule.after !== null && isDeleted,
      rule: {
        ...rule,
        where: rule.where || !(rule.after || rule.at || rule.beyondNewest),
        keepStarred: rule.keepStarred && children,
        action:
          (rule.action === "with" && !children) || (rule.action === "call" && drawn.key === "none")
            ? "delete"
            : rule.action,
        // Families go in another order, and a row that `at` has taken no longer counts among the newest.
        ...(family?.action && { action: family.action, at: rule.at && !rule.beyondNewest }),
        keepChips: family?.keepChips,
      },
    };
  });

function schemaOf({ key, time, partitioned, byTime, indexed, children, rows }) {
  const { columns, values } = KEYS[key];
  const names = columns.map((each) => each.split(" ")[0]).join(", ");
  const child = (name, onDelete) =>
    `create table app.${name} (id int, ${columns}, starred bool, ${OUR_NAMES},
      foreign key (${names}) references app."Order" (${names}) on delete ${onDelete});`;
  const insert = (table, each, starred = null) =>
    `insert into app.${table} values (${each.id}, ${values(each.id)}, ${starred});`;
  const quoted = (value) => (value === null ? "null" : `'${value}'`);

  return `
    drop schema if exists app cascade;
    create schema app;
    create type app.shelf as enum ('a', 'b');
    create table app."Order" (
      id int, ${columns}, "group" app.shelf, "createdAt" ${AGES[time].type}, ends timestamptz,
      live bool, pinned bool, note text default 'secret', wiped timestamptz, ${OUR_NAMES}
      ${key === "none" ? "" : `, primary key (${names})`}
    ) ${partitioned ? "partition by hash (k)" : byTime ? 'partition by range ("createdAt")' : ""};
    ${(byTime ? [1, 3, 5, 7, 9] : [])
      .map(
        (days) => `create table app.days${days} partition of app."Order"
          for values from (${AGES[time].value(days)}) to (${AGES[time].value(days - 2)});`,
      )
      .join("")}
    ${byTime ? 'create table app.undated partition of app."Order" default;' : ""}
    ${(partitioned ? [0, 1] : [])
      .map(
        (n) =>
          `create table app.part${n} partition of app."Order" for values with (modulus 2, remainder ${n});`,
      )
      .join("")}
    ${indexed ? `create index on app."Order" ("createdAt");` : ""}
    create table app.tombstones (id int primary key, _root int);
    ${children ? child("marks", "cascade") + child("invoices", "restrict") + child("mentions", "set null") : ""}
    ${rows
      .map(
        (each) => `
      insert into app."Order" values (${each.id}, ${values(each.id)}, ${quoted(each.group)},
        ${each.age === null ? null : AGES[time].value(each.age)},
        ${each.expired === null ? null : `now() ${each.expired ? "-" : "+"} interval '1 hour'`},
        ${each.live}, ${each.pinned});
      ${each.marks.map((starred) => insert("marks", each, starred)).join("")}
      ${each.ordered ? insert("invoices", each) : ""}
      ${each.mentioned ? insert("mentions", each) : ""}`,
      )
      .join("")}`;
}

/** Pieces cascade from the policy's rows. Chips belong to pieces by no key, and a decoy has each piece's id too. */
function familySchemaOf({ key, family, rows }) {
  if (!family) return "";
  const { columns, values } = KEYS[key];
  const names = columns.map((each) => each.split(" ")[0]).join(", ");
  const inserts = rows.flatMap(({ id, pieces }) =>
    pieces.flatMap((chips, piece) => [
      `insert into app.pieces values (${id * 10 + piece}, ${values(id)});`,
      `insert into app.chips values (${-1 - id * 10 - piece}, 'decoy', '${id * 10 + piece}', true);`,
      ...chips.map(
        (chip) => `insert into app.chips values (${chip.id}, 'piece', '${id * 10 + piece}', ${chip.pinned});`,
      ),
    ]),
  );
  return `create table app.pieces (id int primary key, ${columns}, ${OUR_NAMES},
      foreign key (${names}) references app."Order" (${names}) on delete cascade);
    create table app.chips (id int primary key, kind text, owner text, pinned bool, ${OUR_NAMES});
    ${inserts.join("")}`;
}

const tablesOf = ({ family }) =>
  family
    ? {
        "app.chips": {
          belongsTo: [{ table: "app.pieces", join: { owner: "id" }, where: "kind = 'piece' or false" }],
          ...(family.keepChips && { keep: [{ where: "pinned" }] }),
          ...(family.resources && { resources: [{ call: "chip" }] }),
        },
      }
    : {};

const APPLICATION_TABLES = `select relname from pg_class
  where relnamespace = 'app'::regnamespace and relkind in ('r', 'p') and not relispartition`;

const ACTIONS = {
  all: [{ delete: { with: "all" } }],
  gradually: [{ delete: { with: "all", gradually: true } }],
  related: [{ delete: { with: "all" }, related: "app.pieces" }, { set: { wiped: "now()" } }],
  delete: ["delete"],
  copy: [{ copy: { into: "app.tombstones", columns: { id: "id", _root: '"Order"._root' } } }, "delete"],
  with: [{ delete: { with: ["app.invoices"] } }],
  call: [{ call: { handler: "note", columns: "id", batchSize: 4 } }, "delete"],
  set: [{ set: { note: { sql: "md5(note)" }, wiped: "now()" } }],
};

function policyOf({ time, byTime, batchSize, undo, to, rule }) {
  const given = (object) => Object.fromEntries(Object.entries(object).filter(([, value]) => value));
  const expire = given({
    after: rule.after && `${rule.after} days`,
    at: rule.at && "ends",
    beyondNewest: rule.beyondNewest,
  });
  const keep = [
    rule.keepPinned && { where: "pinned" },
    rule.keepStarred && { related: "app.marks", where: "starred" },
    rule.keepNewest && { newest: rule.keepNewest },
  ].filter(Boolean);
  return given({
    table: "app.Order",
    age: (rule.after || rule.beyondNewest || rule.keepNewest) && AGES[time].age,
    where: rule.where && "live or false -- a comment",
    groupBy: rule.grouped && "group",
    expire: Object.keys(expire).length > 0 && expire,
    keep: keep.length > 0 && keep,
    pace: batchSize && { batchSize },
    undo: undo && "1 day",
    actions: [...(to ? [{ archive: { to } }] : []), ...ACTIONS[rule.action]].map((action) =>
      byTime && action === "delete" ? { delete: { partitions: "drop" } } : action,
    ),
  });
}

test(
  "any policy leaves what the model leaves, as planned, once only, and restore brings it all back",
  async () => {
    const file = {};
    const db = await setup("", file);
    await fc.assert(
      fc.asyncProperty(scenario, async (drawn) => {
        await db.sql.unsafe(schemaOf(drawn) + familySchemaOf(drawn));
        file.tables = tablesOf(drawn);
        const policy = policyOf(drawn);
        const { acted, blocked, chipsTaken } = model(drawn);
        const expected = { status: "done", rows: acted.length, blocked: blocked.length, errors: [] };
        const untouched = drawn.rows.filter((each) => !acted.includes(each));
        // A run counts the blocked rows that it leaves. One may be among the newest N once `at` has taken others.
        const ended = { ...expected, blocked: model({ ...drawn, rows: untouched }).blocked.length };
        const before = await db.snapshot();
        const ids = {};
        for (const table of drawn.to ? await db.column(APPLICATION_TABLES) : [])
          ids[table] = await db.ids(`app."${table}"`);

        expect(await db.plan(policy)).toMatchObject(expected);
        const [called, chipsCalled] = [[], []];
        const handlers = {
          note: (rows) => called.push(...rows.map(({ id }) => Number(id))),
          chip: (rows) => chipsCalled.push(...rows.map(({ id }) => Number(id))),
        };
        const result = await db.run(policy, { handlers });
        expect(result).toMatchObject(ended);
        expect(await db.ids(`app."Order" where note = 'secret' and wiped is null`)).toEqual(
          untouched.map(({ id }) => id),
        );
        expect(await db.ids("app.tombstones")).toEqual(
          drawn.rule.action === "copy" ? acted.map(({ id }) => id) : [],
        );

        if (drawn.family) {
          const idsOf = (chips) => chips.map(({ id }) => id);
          const left = drawn.rows
            .flatMap(({ pieces }) => pieces.flat())
            .filter((chip) => !chipsTaken.includes(chip));
          expect(await db.ids("app.chips where kind = 'piece'")).toEqual(idsOf(left));
          expect(await db.count("app.chips where kind = 'decoy'")).toBe(
            drawn.rows.flatMap(({ pieces }) => pieces).length,
          );
          expect(chipsCalled.sort((a, b) => a - b)).toEqual(drawn.family.resources ? idsOf(chipsTaken) : []);
        }

        const after = await db.snapshot();
        expect(await db.run(policy, { handlers })).toMatchObject({ ...ended, rows: 0 });
        expect(called.sort((a, b) => a - b)).toEqual(
          drawn.rule.action === "call" ? acted.map(({ id }) => id) : [],
        );
        expect(await db.snapshot()).toEqual(after);

        if (drawn.to) {
          const inArchive = (table) => archived(drawn.to, `app.${table}`);
          for (const [table, had] of Object.entries(ids)) {
            const left = await db.ids(`app."${table}"`);
            expect([table, await inArchive(table)]).toEqual([table, had.filter((id) => !left.includes(id))]);
          }
        }

        if (!drawn.undo || acted.length === 0) return;
        expect(await db.restore(result.runId)).toMatchObject({ conflicts: 0 });
        expect(await db.snapshot()).toEqual(before);
        await db.sql`delete from retention.pauses`;
      }),
      { seed: SEED, numRuns: CASES, endOnFailure: true },
    );
  },
  CASES * 5_000,
);
