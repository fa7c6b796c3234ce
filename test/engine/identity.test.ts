import { items, oldItems, setup } from "../support/engine.ts";

const copy = { copy: { into: "attic", columns: { id: "id" } } };
const wipe = { set: { wiped: "now()" } };

/** Updates row `id` until it lies at `ctid`. */
async function moveTo(db, table, id, ctid) {
  await db.sql.unsafe(`vacuum (index_cleanup on) ${table}`);
  for (let turn = 0; turn < 20; turn++) {
    const [moved] = await db.column(`update ${table} set id = id where id = ${id} returning ctid::text`);
    if (moved === ctid) return true;
  }
  return false;
}

test.each([
  [
    [copy, "delete"],
    [1, 3],
  ],
  [[wipe, "delete"], []],
  [[wipe, { set: { body: null } }], []],
])("%j spares a pinned row whose address an expired one has taken", async (actions, copied) => {
  const db = await setup(`${items(3, 0, "pinned bool, wiped timestamptz, body text default 'text'")}
    create index on items (pinned); create table attic (id int);`);
  const policy = { ...oldItems, keep: [{ where: "pinned" }], pace: { batchSize: 1 }, actions };
  let swapped;
  const result = await db.runWith(policy, async () => {
    if (swapped !== undefined || (await db.count("items where id = 1 and wiped is null")) > 0) return;
    await db.sql`update items set pinned = true where id = 2`;
    swapped = await moveTo(db, "items", 3, "(0,2)");
  });
  expect(swapped).toBe(true);
  expect(result).toMatchObject({ status: "done", rows: 2 });
  expect(await db.ids("items where wiped is null and body is not null")).toEqual([2]);
  expect(await db.ids("attic")).toEqual(copied);
});
