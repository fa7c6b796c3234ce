import { parsePolicyObject } from "../../lib/actions/index.ts";
import { approve, migrate } from "../../lib/index.ts";
import { fileOf, items, oldItems, setup } from "../support/engine.ts";
import { saying } from "../support/guarantees.ts";
import { ageMarks } from "../support/undo.ts";

const NOTICE = { call: "mail", before: "10 days", columns: ["email"] };
const policy = { ...oldItems, notice: NOTICE };

/** 1 has expired, 2 will within ten days, and 3 is new. */
async function scene(mail = async () => {}) {
  const db = await setup(
    `${items(1, 2, "email text, pinned bool")} update items set email = 'p' || id; update items set at = now() - interval '25 days' where id = 2`,
  );
  const told = [];
  const handlers = {
    async mail(rows) {
      await mail(rows, db);
      told.push(rows.map(({ email }) => email).join());
    },
  };
  return { ...db, told, go: (more = {}) => db.run({ ...policy, ...more }, { handlers }) };
}

test("each owner is told once, alone, and no row goes until it has expired and its notice is old enough", async () => {
  const db = await scene();
  expect((await db.plan(policy)).detail.notice).toMatchObject({ toTell: 2, waiting: [] });
  expect([await db.go(), await db.go()]).toMatchObject([
    { status: "done", rows: 0, notified: 2 },
    { status: "done", rows: 0 },
  ]);
  expect((await db.plan(policy)).detail.notice).toMatchObject({ toTell: 0, waiting: [{ rows: 2 }] });
  expect((await db.plan(policy, { key: 1 })).row.verdict).toBe("awaits-notice");

  await ageMarks(db.sql, "9 days");
  expect((await db.go()).rows).toBe(0);
  await ageMarks(db.sql, "2 days");
  expect((await db.go()).rows).toBe(1);
  expect([db.told, await db.ids("items")]).toEqual([
    ["p1", "p2"],
    [2, 3],
  ]);
});

test("somebody who comes back and lapses again is told again, and waits again", async () => {
  const db = await scene();
  await db.go();
  await ageMarks(db.sql, "11 days");
  await db.sql`update items set at = at + interval '1 day' where id = 1`;
  expect(await db.go()).toMatchObject({ rows: 0, notified: 1 });
});

test("a notice is void once a run has seen its row stop matching", async () => {
  const db = await scene();
  const keep = [{ where: "pinned" }];
  await db.go({ keep });
  await ageMarks(db.sql, "11 days");
  await db.sql`update items set pinned = true where id = 1`;
  await db.go({ keep });
  await db.sql`update items set pinned = false`;
  expect(await db.go({ keep })).toMatchObject({ rows: 0, notified: 1 });
});

test("a row whose handler fails is untold, and so stays", async () => {
  const db = await scene(async ([{ id }]) => {
    if (id === "1") throw new Error("p1 bounced");
  });
  const result = await db.go();
  expect([result.status, db.told]).toEqual(["failed", ["p2"]]);
  expect(JSON.stringify(result)).not.toContain("bounced");
  await ageMarks(db.sql, "11 days");
  expect(await db.count("retention.marks")).toBe(1);
  expect((await db.plan(policy)).rows).toBe(0);
});

test("the handler may write to the row, and two runs at once tell nobody twice", async () => {
  const db = await scene(
    ([{ id }], { connect }) => connect()`update items set pinned = true where id = ${id}`,
  );
  await migrate({ database: db.url });
  await Promise.all([db.go(), db.go()]);
  expect(db.told.toSorted()).toEqual(["p1", "p2"]);
});

test("the guard holds notices as it holds deletions, until they are approved", async () => {
  const db = await scene();
  const guarded = { ...policy, guard: { maxRows: 1 } };
  const { runId, status, holds } = await db.go(guarded);
  expect([status, holds, db.told]).toMatchObject([
    "held",
    [{ reason: saying(/2 of 3 rows are due a notice/) }],
    [],
  ]);
  const approved = await approve({
    runId,
    config: fileOf(guarded),
    database: db.url,
    handlers: { mail() {} },
  });
  expect(approved.policies).toMatchObject([{ status: "done", notified: 2 }]);
});

test("a policy with no date is refused", () => {
  expect(() =>
    parsePolicyObject(fileOf({ table: "t", where: "a", notice: NOTICE, actions: ["delete"] })),
  ).toThrow(/notice needs expire.after or expire.at/);
});
