import { items, oldItems, setup } from "../support/engine.ts";
import { saying } from "../support/guarantees.ts";

const BLOBS = `create table blobs (id int primary key, file text); insert into blobs select n, 'b/' || n from generate_series(1, 6) n;
  ${items(2, 1, "avatar int references blobs, banner int references blobs")}
  create table attachments (id int primary key, item_id int references items, blob_id int not null references blobs);
  create table posts (cover int references blobs on delete set null); create table variants (blob_id int references blobs on delete cascade);`;
const gone = (related, more = {}) => ({ delete: {}, related, ...more });
const WITH = { delete: { with: "attachments" } };

test.each([
  ["before", [gone("blobs", { through: "attachments" }), WITH]],
  ["after", [WITH, gone("blobs", { through: "attachments" })]],
])("a blob goes with its last attachment, whose delete it is written %s", async (_, actions) => {
  const db =
    await setup(`${BLOBS} insert into attachments values (1, 1, 1), (2, 1, 2), (3, 2, 2), (4, 1, 3), (5, 3, 3), (6, 1, 4);
    insert into posts values (4); insert into variants values (1);`);
  const before = await db.snapshot();
  const { status, runId } = await db.run({ ...oldItems, undo: "1 day", pace: { batchSize: 1 }, actions });
  expect([status, await db.ids("blobs"), await db.ids("items"), await db.count("variants")]).toEqual([
    "done",
    [3, 4, 5, 6],
    [3],
    0,
  ]);
  await db.restore(runId);
  expect(await db.snapshot()).toEqual(before);
});

test("an avatar goes after its row, and stays while any other column refers to it", async () => {
  const db = await setup(`${BLOBS} update items set avatar = id; update items set banner = 2 where id = 3`);
  expect(
    await db.run({ ...oldItems, actions: [gone("blobs", { join: { id: "avatar" } }), "delete"] }),
  ).toMatchObject({ status: "done", rows: 2 });
  expect(await db.ids("blobs")).toEqual([2, 3, 4, 5, 6]);
});

test("any other delete after the row's own is refused", async () => {
  const db = await setup(BLOBS);
  expect(await db.run({ ...oldItems, actions: ["delete", gone("attachments")] })).toMatchObject({
    status: "refused",
    errors: [saying(/comes after delete/)],
  });
});
