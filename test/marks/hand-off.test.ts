import { parsePolicyObject } from "../../lib/actions/index.ts";
import { status } from "../../lib/index.ts";
import { fileOf, items, oldItems, setup } from "../support/engine.ts";
import { PINNED, runBeside, saying, tenants } from "../support/guarantees.ts";
import { ageMarks } from "../support/undo.ts";

const handing = (details = {}) => ({
  ...oldItems,
  actions: [{ handOff: { handler: "destroy", ...details } }],
});

async function scene(schema = items(5, 1), rest = {}) {
  const db = await setup(schema, rest);
  const handed = [];
  const go = (policy, act = async () => {}) =>
    db.run(policy, {
      handlers: {
        async destroy(rows) {
          await act(rows.map(({ id }) => Number(id)));
          handed.push(...rows.map(({ id }) => Number(id)));
        },
      },
    });
  return { ...db, handed, go };
}

test("the handler is called after the commit, so it can delete the rows, and that makes room for more", async () => {
  const db = await scene();
  const application = db.connect();
  expect(
    await db.go(
      handing({ outstanding: 2 }),
      (ids) => application`delete from items where id in ${application(ids)}`,
    ),
  ).toMatchObject({ status: "done", rows: 5 });
  expect(await db.ids("items")).toEqual([6]);
});

test("plan works before the retention schema exists", async () => {
  const db = await setup(items(5, 1), {}, { migrated: false });
  expect(await db.plan(handing())).toMatchObject({ rows: 5 });
});

test("no more than `outstanding` wait, and a row that stays is handed off again, until it makes way and is a concern", async () => {
  const db = await scene();
  const policy = handing({ outstanding: 2 });
  expect([await db.go(policy), await db.go(policy)]).toMatchObject([
    { status: "behind", rows: 2, warnings: [saying(/2 rows .* still there/)] },
    { rows: 0 },
  ]);

  for (const _day of [2, 3]) {
    await ageMarks(db.sql, "25 hours");
    await db.go(policy);
  }
  expect(db.handed.toSorted()).toEqual([1, 1, 1, 2, 2, 2, 3, 4]);
  expect((await status({ config: fileOf(policy), database: db.url })).policies).toMatchObject([
    { concerns: ["behind", "unanswered"], unanswered: 2 },
  ]);
});

test("a call that fails is no hand-off", async () => {
  const db = await scene();
  const result = await db.go(handing(), async (ids) => {
    if (ids.includes(2)) throw new Error();
  });
  expect(result).toMatchObject({ status: "failed", rows: 4, failed: 1 });
  expect(await db.go(handing())).toMatchObject({ status: "done", rows: 1 });
});

test("a kept row in the family blocks it, however deep", async () => {
  const db = await scene(tenants({ old: 2 }), { tables: { photos: PINNED } });
  await db.sql`update photos set pinned = true where id = 1`;
  expect(await db.go({ ...handing(), table: "tenants" })).toMatchObject({ rows: 1, blocked: 1 });
  expect(db.handed).toEqual([2]);
});

test("it may not hand off what another policy keeps", async () => {
  const db = await scene(tenants());
  const photos = { table: "photos", where: "true", ...PINNED, actions: ["delete"] };
  expect(await runBeside(db.url, { ...handing(), table: "tenants" }, { photos })).toMatchObject({
    status: "refused",
    errors: [saying(/policy "photos" keeps/)],
  });
});

test.each([
  [{ undo: "1 day" }, /undo or archive/],
  [{ actions: [{ handOff: "destroy" }, "delete"] }, /must be the last action/],
])("it is refused with %j", (more, message) => {
  expect(() => parsePolicyObject(fileOf({ ...handing(), ...more }))).toThrow(message);
});
