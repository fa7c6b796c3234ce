// FAMILY_OBJECTS=100000 gives the family that many objects.
import { setTimeout as sleep } from "node:timers/promises";
import { createDatabase } from "../support/database.ts";
import { FILES, GRADUALLY, OLD, oldTenants, PINNED, tenants, WITH_ALL } from "../support/guarantees.ts";
import { useStack } from "../support/stack.ts";

const OBJECTS = Number(process.env.FAMILY_OBJECTS ?? 5_200);
/** The last look at the whole family cannot be split, so it must fit one invocation. */
const WORKING_MS = Math.max(1_000, OBJECTS / 15);
/** The consumer starts no batch in its last 45 seconds. */
const TIMEOUT_MS = 45_000 + WORKING_MS;
/** So that the calls alone outlast three invocations, however quick the machine. */
const MS_PER_OBJECT = (3 * WORKING_MS) / OBJECTS;

const policies = {
  version: 1,
  tables: { photos: { ...FILES, ...PINNED } },
  policies: {
    whole: { ...oldTenants(WITH_ALL), where: "id = 1" },
    gradual: { ...oldTenants(GRADUALLY), where: "id = 2", pace: { batchSize: 1_000 } },
  },
};
const scene = useStack(async () => ({ ...(await createDatabase(tenants())), options: { policies } }));

test.each([
  ["whole", 1],
  ["gradually", 2],
])(
  `a family of ${OBJECTS} objects goes %s, across continuations, and no object is asked for twice`,
  async (_, tenant) => {
    const { sql, aws, stack } = scene;
    await sql.unsafe(`insert into tenants values (${tenant}, ${OLD}), (3, now());
      insert into albums select n, case n when 0 then 3 else ${tenant} end from generate_series(0, 2) n;
      insert into photos select n, 1 + n % 2, false, 'p/' || n from generate_series(1, ${OBJECTS}) n;
      insert into photos values (0, 0, false, 'p/1'); analyze`);
    const bucket = aws.s3.createBucket("files");
    for (let n = 1; n <= OBJECTS; n++) bucket.put(`p/${n}`);
    stack.consumer.timeoutMs = TIMEOUT_MS;
    scene.intercept(async ({ input }, perform) => {
      await sleep(MS_PER_OBJECT * (input?.Objects?.length ?? 0));
      return perform();
    });

    await scene.run();

    const [{ continuations }] = await sql`select max(continuations) as continuations from retention.jobs`;
    expect(continuations).toBeGreaterThan(1);
    expect([(await sql`select id from tenants`.values()).flat(), bucket.keys()]).toEqual([[3], ["p/1"]]);
    expect(scene.callsOf("DeleteObjects").flatMap(({ input }) => input.Objects).length).toBe(OBJECTS - 1);
    expect((await sql`select distinct status from retention.run_policies`.values()).flat()).toEqual(["done"]);
    expect(await scene.dead()).toEqual([]);
  },
  120_000 + OBJECTS * 5,
);
