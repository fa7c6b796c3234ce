import { coverage, pause, plan, resume, status } from "../../lib/index.ts";
import { OLD, PINNED, saying } from "../support/guarantees.ts";
import { erasing, expiring, objectsAt, project } from "./support.ts";

const SCHEMA = `
  create table lists (id int primary key, at timestamptz); insert into lists values (1, ${OLD});
  create table notes (id int primary key, list int references lists on delete cascade, pinned bool, file text, at timestamptz);
  insert into notes values (1, 1, true, 'n/1', ${OLD}); create table attic (like notes);`;

const lists = expiring("lists");

test("a cascade into rows that another policy keeps is refused until it overrides that policy", async () => {
  const db = await project(SCHEMA);
  const notes = expiring("notes", PINNED);

  expect(await db.refusals({ notes, lists })).toMatch(
    /keeps: rows where pinned.*keep:.*where: pinned.*overrides: \[notes\]/s,
  );
  expect((await db.runFile({ notes, lists })).lists.status).toBe("refused");
  expect(await db.ids("notes")).toEqual([1]);

  await db.runFile({ notes, lists: { ...lists, overrides: ["notes"] } });
  expect(await db.ids("notes")).toEqual([]);
});

test.each([
  [
    "the rule is under tables too",
    { notes: expiring("notes", PINNED), lists },
    { tables: { notes: PINNED } },
  ],
  ["both have the rule", { notes: expiring("notes", PINNED), again: expiring("notes", PINNED) }, {}],
  [
    "the parent is kept for such a child",
    { notes: expiring("notes", PINNED), lists: { ...lists, keep: [{ related: "notes", where: "pinned" }] } },
    {},
  ],
  ["the other policy is off", { notes: expiring("notes", { ...PINNED, enabled: false }), lists }, {}],
  [
    "the other policy deletes nothing",
    { notes: expiring("notes", { ...PINNED, actions: [{ set: { file: null } }] }), lists },
    {},
  ],
])("nothing is refused where %s", async (_, policies, top) => {
  expect(await (await project(SCHEMA)).refusals(policies, top)).toBe("");
});

test.each([
  ["copy", { copy: { into: "attic" } }, /would first write to "attic"/],
  ["archive", { archive: { to: "s3://cold/" } }, /would first archive to s3:\/\/cold/],
  ["objects", objectsAt("file"), /resources:\n.*deleteObjects:\n.*bucket: files/],
])(
  "a cascade that passes over another policy's %s is refused, and a policy that does the same is not",
  async (_, action, words) => {
    const db = await project(SCHEMA);
    const notes = expiring("notes", { actions: [action, "delete"] });

    expect(await db.refusals({ notes, lists })).toMatch(words);
    expect(await db.refusals({ notes, again: notes })).toBe("");
  },
);

test("an erasure need not override a copy, but must not orphan objects", async () => {
  const db = await project(SCHEMA);
  const forget = erasing("lists", "delete");

  expect(
    await db.refusals(
      {
        forget,
        notes: expiring("notes", { actions: [{ copy: { into: "attic" } }, "delete"] }),
      },
      { tables: { attic: { unrelated: "list" } } },
    ),
  ).toBe("");
  await expect(
    db.eraseKey({ forget, notes: expiring("notes", { actions: [objectsAt("file"), "delete"] }) }, 1, {
      tables: { attic: { unrelated: "list" } },
    }),
  ).rejects.toThrow(/resources/);
});

test("a pause binds a policy with a new name on the same table, and no other", async () => {
  const db = await project(
    `${SCHEMA} create table logs (id int primary key, at timestamptz); insert into logs values (1, ${OLD});`,
  );
  await pause(db.options({ lists }, { policies: ["lists"], reason: "lawsuit" }));
  const file = { renamed: lists, logs: expiring("logs") };

  for (let runs = 0; runs < 2; runs++)
    expect((await db.runFile(file)).renamed).toMatchObject({
      status: "paused",
      pausedAs: "lists",
      warnings: [saying(/lawsuit/)],
    });
  expect([await db.ids("lists"), await db.ids("logs")]).toEqual([[1], []]);
  expect((await plan(db.options(file))).policies[0].status).toBe("paused");
  expect(await status(db.options(file))).toMatchObject({
    healthy: false,
    otherPauses: [{ policy: "lists", reason: "lawsuit" }],
  });

  await resume(db.options(file, { policies: ["lists"] }));
  expect((await db.runFile(file)).renamed).toMatchObject({ status: "done", rows: 1 });
});

test("coverage shows no erasure that is refused", async () => {
  const report = await coverage((await project(SCHEMA)).options({ forget: erasing("ghosts", "delete") }));
  expect(report).toMatchObject({ onRequest: [], problems: [{ policy: "forget" }] });
});
