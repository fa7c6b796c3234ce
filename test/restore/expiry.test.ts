import { restore } from "../../lib/jobs/restore/restore.ts";
import { databaseOn } from "../../lib/postgres/client/database.ts";
import { items, oldItems, setup } from "../support/engine.ts";

test("a restore that has begun is not cut short when its records were about to expire", async () => {
  const db = await setup(items(4));
  const { runId } = await db.run({ ...oldItems, undo: "10 minutes", pace: { batchSize: 2 } });
  const real = databaseOn(db.sql);
  let [batches, hasWaited] = [0, false];
  async function transaction(work, options) {
    if (batches > 0 && !hasWaited) {
      hasWaited = true;
      await db.sql`update retention.undo_changes set expires_at = expires_at - interval '11 minutes'`;
      await db.run(oldItems);
    }
    return real.transaction(work, options);
  }
  await restore({ transaction }, { runId }, () => batches++);
  expect([hasWaited, await db.ids("items")]).toEqual([true, [1, 2, 3, 4]]);
});
