import { describe, expect, test } from "@jest/globals";
import { createProject } from "../cli/project.ts";
import { items, oldItems, setup } from "../support/engine.ts";
import { checked, saying } from "../support/guarantees.ts";

const ITEMS = `${items(2, 0, "slug text unique")} update items set slug = 's' || id;`;
/** Item 1 conflicts with a row that is not its copy. */
const TAKEN = `${ITEMS} create table archive (like items including all); insert into archive values (9, null, 's1');`;
const columns = { id: "id", at: "at", slug: "slug" };
const tombstone = { columns, onConflict: "ignore" };
const archiving = (copy = {}) => ({
  ...oldItems,
  actions: [{ copy: { into: "archive", ...copy } }, "delete"],
});
const copyWarnings = async (db, copy) =>
  (await checked(db, archiving(copy), "warning")).filter((message) => message.includes("copy"));

test("the whole row is copied by column name, identity included, and generated columns are left to the target", async () => {
  const db =
    await setup(`${items(1, 0, `"Odd ""name""" text[] default '{a,b}', twice int generated always as (id * 2) stored`)}
    create table archive (copied_at timestamptz default now(), "Odd ""name""" text[], at timestamptz,
      twice int generated always as (id * 2) stored, id int generated always as identity (start 50))`);
  const before = await db.column("select to_jsonb(items) from items");
  expect(await db.run(archiving())).toMatchObject({ status: "done", rows: 1, warnings: [] });
  expect(await db.column("select to_jsonb(archive) - 'copied_at' from archive")).toEqual(before);
});

test("a whole row that does not fit is refused", async () => {
  const db = await setup(`${ITEMS} create table archive (id int, at timestamptz)`);
  expect(await db.run(archiving())).toMatchObject({
    status: "refused",
    errors: [saying(/no column "slug"/)],
  });
  expect(await db.ids("items")).toEqual([1, 2]);
});

test.each([{}, { columns }, { columns, onConflict: "fail" }])(
  "with %j, a conflict fails its row, which stays",
  async (copy) => {
    const db = await setup(TAKEN);
    expect(await db.run(archiving(copy))).toMatchObject({
      status: "failed",
      rows: 1,
      failed: 1,
      conflictsIgnored: 0,
    });
    expect([await db.ids("items"), await db.ids("archive")]).toEqual([[1], [2, 9]]);
  },
);

describe.each([undefined, "1 day"])("with undo: %s", (undo) => {
  test.each([tombstone, { onConflict: "ignore" }])(
    "and %j, a conflict is ignored and counted",
    async (copy) => {
      const db = await setup(TAKEN);
      expect(await db.run({ ...archiving(copy), undo })).toMatchObject({
        status: "done",
        rows: 2,
        conflictsIgnored: 1,
      });
      expect([await db.ids("items"), await db.ids("archive")]).toEqual([[], [2, 9]]);
    },
  );
});

test("the command says how many conflicts it ignored", async () => {
  const { cli } = await createProject(TAKEN, ` ${JSON.stringify({ p: archiving(tombstone) })}`);
  expect(await cli("run")).toMatchObject({ code: 0, stdout: saying(/1 conflict ignored/) });
});

test("a row that the target's trigger swallows is not deleted", async () => {
  const db = await setup(`${ITEMS} create table archive (like items);
    create function swallow() returns trigger language plpgsql as 'begin return null; end';
    create trigger swallow before insert on archive for each row when (new.id = 1) execute function swallow()`);
  expect(await db.run(archiving())).toMatchObject({ status: "failed", rows: 1 });
  expect([await db.ids("items"), await db.ids("archive")]).toEqual([[1], [2]]);
});

describe("with an action between the copy and the delete", () => {
  const OFF = { query: "select false" };
  const between = (actions) => ({ ...oldItems, actions: [{ copy: { into: "archive" } }, ...actions] });
  const SCHEMA = `${ITEMS} create table archive (like items)`;

  test.each([{ set: { slug: null } }, { deleteObjects: { bucket: "media", key: "slug" } }])(
    "the copy is made though %j is off",
    async (action) => {
      const db = await setup(SCHEMA);
      expect(await db.run(between([{ ...action, if: OFF }, "delete"]))).toMatchObject({ rows: 2 });
      expect([await db.ids("items"), await db.ids("archive")]).toEqual([[], [1, 2]]);
    },
  );

  test("no copy is made while every change after it is off", async () => {
    const db = await setup(SCHEMA);
    await db.run(
      between([
        { set: { slug: null }, if: OFF },
        { delete: {}, if: OFF },
      ]),
    );
    expect([await db.ids("items"), await db.ids("archive")]).toEqual([[1, 2], []]);
  });
});

test("check names a column that both tables have and the copy leaves out", async () => {
  const db = await setup(`${ITEMS} create table archive (id int, slug text, note text)`);
  expect(await copyWarnings(db, { columns: { id: "id" } })).toEqual([saying(/leaves out "slug", which/)]);
});

test.each([undefined, "1 day"])(
  "with undo: %s, a row that the target's AFTER trigger moves is still deleted, and copied once",
  async (undo) => {
    const db = await setup(`${TAKEN} create table audit (id int);
    create function note() returns trigger language plpgsql as 
      'begin insert into audit values (new.id); update items set at = at; return null; end';
    create trigger note after insert on archive for each row execute function note()`);
    expect(await db.run({ ...archiving(tombstone), undo })).toMatchObject({
      status: "done",
      rows: 2,
      conflictsIgnored: 1,
    });
    expect([await db.ids("items"), await db.ids("audit")]).toEqual([[], [2]]);
  },
);
