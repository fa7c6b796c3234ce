// Before each statement of a batch, the application writes to the next tenant's family. So one run meets every order.
import { useAws } from "../aws/setup.ts";
import { setup } from "../support/engine.ts";
import { bucketFor, FILES, filesIn, oldTenants, PINNED, tenants, WITH_ALL } from "../support/guarantees.ts";

const aws = useAws();

const TENANTS = 16;
const WAITED_OR_TOO_LATE = ["55P03", "23503"];

/** Tenant N has album N and photo N. */
const schema = (onDelete) => `${tenants({ old: TENANTS, albums: 1, photos: 1, onDelete })}
  create table stars (photo int references photos on delete cascade, active bool);
  create table remarks (id int primary key, about int, pinned bool, file text);`;
const belongsTo = [{ table: "photos", join: { about: "id" } }];

/** Returns the numbers for which `write` was acknowledged. */
async function race(db, policy, write) {
  const application = db.connect({ connection: { lock_timeout: 5 } });
  const [acknowledged, refused] = [[], []];
  let last;
  const hook = async (statement) => {
    const n = acknowledged.length + refused.length + 1;
    // A lock is repeated for as long as it finds new rows.
    if (n > TENANTS || statement === last) return;
    last = statement;
    const { count } = await application.unsafe(write.replaceAll(":n", n)).catch((error) => {
      if (!WAITED_OR_TOO_LATE.includes(error.code)) throw error;
      return { count: 0 };
    });
    (count > 0 ? acknowledged : refused).push(n);
  };
  const result = await db.runWith(policy, hook);
  expect([result.errors, acknowledged]).toEqual([[], expect.arrayContaining([1])]);
  return { ...result, acknowledged };
}

describe.each([
  ["cascade", "delete"],
  ["restrict", WITH_ALL],
])("under %s, an acknowledged protection two tables down stands", (onDelete, action) => {
  const starred = { keep: [{ related: "stars", where: "active" }] };

  test.each([
    ["a pin", PINNED, "", "update photos set pinned = true where id = :n"],
    ["a new pinned row", PINNED, "", "insert into photos values (100 + :n, :n, true)"],
    ["a new star", starred, "", "insert into stars values (:n, true)"],
    [
      "a star that is switched on",
      starred,
      "insert into stars select id, false from photos",
      "update stars set active = true where photo = :n",
    ],
    [
      "a kept row that moves in",
      PINNED,
      "insert into photos select 100 + id, 0, true from photos",
      "update photos set album = :n where id = 100 + :n",
    ],
  ])("%s", async (_, photos, arrangement, write) => {
    const db = await setup(schema(onDelete) + arrangement, { tables: { photos } });
    const { status, acknowledged } = await race(db, oldTenants(action), write);
    expect([status, await db.ids("photos where id between 1 and 99")]).toEqual(["done", acknowledged]);
  });
});

describe.each([
  {
    arrival: "a new child by belongsTo",
    arrangement: "",
    action: WITH_ALL,
    write: (pinned) => `insert into remarks values (:n, :n, ${pinned}, 'r/:n')`,
  },
  {
    arrival: "a related row that starts to match",
    arrangement: `alter table remarks add tenant int references tenants, add trashed bool;
      insert into remarks select id, null, false, 'r/' || id, id from tenants;
      insert into remarks select -id, null, false, null, id, true from tenants`,
    action: { delete: {}, related: "remarks", where: "trashed" },
    write: (pinned) => `update remarks set trashed = true, pinned = ${pinned} where id = :n`,
  },
])("$arrival, which no lock can keep out,", ({ arrangement, action, write }) => {
  const arrange = (facts) =>
    setup(schema("restrict") + arrangement, { tables: { remarks: { belongsTo, ...facts } } });

  test("is not deleted if it is kept", async () => {
    const db = await arrange(PINNED);
    const { acknowledged } = await race(db, oldTenants(action), write(true));
    expect(await db.ids("remarks where pinned")).toEqual(acknowledged);
  });

  test("is not deleted without its undo record", async () => {
    const db = await arrange({});
    const { runId, acknowledged } = await race(db, { ...oldTenants(action), undo: "1 day" }, write(false));
    await db.restore(runId);
    expect(await db.ids("remarks")).toEqual(expect.arrayContaining(acknowledged));
  });

  test("is not deleted without its object", async () => {
    const db = await arrange(FILES);
    const bucket = await bucketFor(aws, db);
    bucket.put(...(await db.column("select 'r/' || id from tenants")));
    const { acknowledged } = await race(db, oldTenants(action), write(false));
    const [named, stored] = [await filesIn(db, "remarks"), bucket.keys()];
    const keys = acknowledged.map((n) => `r/${n}`);
    expect(keys.filter((key) => stored.includes(key))).toEqual(keys.filter((key) => named.includes(key)));
  });
});
