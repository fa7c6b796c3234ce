import { expect, test } from "@jest/globals";
import { erase, run } from "../../lib/index.ts";
import { createDatabase } from "../support/database.ts";
import { range } from "../support/engine.ts";
import { difference, observe } from "./observe.ts";
import { referencesOf, rowsOf } from "./rights.ts";
import { hasForeignKey } from "./schema.ts";
import { describeWorld, FIRST_SEED, SEEDS, worldOf } from "./world.ts";

/* Erases one row of each schema's first table. Every row has a note of its own, which must go wherever it has been saved. */

/** All links are declared, and other people's rows lose their link to the person. */
function fileFor({ zone, tables, links }) {
  const { name: people } = tables[0];
  const declared = (child) => links.filter((link) => link.child === child && !hasForeignKey(link));
  const clearing = links
    .filter(({ child, parent }) => child === people && parent === people)
    .map(({ join }) => ({
      set: Object.fromEntries(Object.keys(join).map((column) => [column, null])),
      related: people,
      join,
    }));
  const saving = {
    table: tables.at(-1).name,
    where: "closed",
    undo: "1 day",
    guard: false,
    actions: ["delete"],
  };
  return {
    timezone: zone,
    tables: {
      ...Object.fromEntries(
        tables
          .map(({ name }) => [
            name,
            { belongsTo: declared(name).map(({ parent, join }) => ({ table: parent, join })) },
          ])
          .filter(([, facts]) => facts.belongsTo.length > 0),
      ),
      history: { derived: true },
    },
    policies: {
      saving,
      erase: { table: people, onRequest: true, actions: [...clearing, { delete: { with: "all" } }] },
    },
  };
}

/** The person, and all that hangs on them by any link that does not set null. Another person is never a part of it. */
function familyOf(schema, person, rows) {
  const family = new Set([person.id]);
  for (let size = 0; size < family.size; ) {
    size = family.size;
    for (const row of rows.values()) {
      const hangs = referencesOf(schema, row, rows).some(
        ({ link, parent }) => link.onDelete !== "set null" && family.has(parent.id),
      );
      if (hangs && row.table !== person.table) family.add(row.id);
    }
  }
  return family;
}

const statuses = [];

test.each(range(FIRST_SEED, FIRST_SEED + Math.ceil(SEEDS / 2) - 1))("seed %i", async (seed) => {
  const world = worldOf(seed);
  const { schema } = world;
  const db = await createDatabase(world.sql);
  const file = fileFor(schema);
  const options = { config: file, database: db.url };
  const first = await observe(db.sql, schema);
  await run({ ...options, policies: ["saving"] });
  const before = await observe(db.sql, schema);
  const [people] = schema.tables;
  const person = rowsOf(before, people.name)
    .filter(({ isHeir }) => !isHeir)
    .sort((a, b) => familyOf(schema, b, first).size - familyOf(schema, a, first).size)[seed % 3];
  const parts = Object.keys(people.key).map((column) => person.values[column]);

  const { receipts = [], error } = await erase({
    ...options,
    keys: [parts.length > 1 ? JSON.stringify(parts) : parts[0]],
  }).catch((thrown) => ({ error: thrown }));

  const after = await observe(db.sql, schema);
  const family = familyOf(schema, person, first);
  const [{ saved }] =
    await db.sql`select concat((select string_agg(before::text, '') from retention.undo_chunks),
    (select string_agg(before::text, '') from retention.undo_rows)) as saved`;
  const isComplete = receipts[0]?.status === "complete";
  const faults = [
    ...difference(before, after)
      .gone.filter(({ id }) => !family.has(id))
      .map(({ id }) => `${id} was not the person's, and went`),
    ...[...(isComplete ? family : [])]
      .filter((id) => after.has(id) || new RegExp(`${id}\\b`).test(saved))
      .map((id) => `${id} is left`),
    ...(error && error.kind !== "refused" ? [error.message] : []),
  ];
  if (faults.length > 0)
    throw new Error(
      [...faults, `erasing ${person.id}`, describeWorld({ ...world, file, migration: undefined })].join("\n"),
    );
  statuses.push(receipts[0]?.status);
});

test("a good share of the erasures are complete", () => {
  expect(statuses.filter((status) => status === "complete").length).toBeGreaterThanOrEqual(
    Math.floor(statuses.length / 4),
  );
});
