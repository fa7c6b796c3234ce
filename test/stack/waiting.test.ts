import { createDatabase } from "../support/database.ts";
import { OPEN, patient, TWO_TABLES } from "../support/production.ts";
import { useStack } from "../support/stack.ts";
import { until } from "../support/until.ts";

const policies = { schedule: { cron: "@daily", ...OPEN }, policies: { p: { ...patient, vacuum: true } } };
const scene = useStack(async () => ({ ...(await createDatabase(TWO_TABLES)), options: { policies } }));

test("a waiting job comes back after a delay, as a first attempt, until it can be done", async () => {
  const { sql, stack } = scene;
  await sql.unsafe("insert into items values (1, '2001-01-01'); insert into load values (true)");

  const running = scene.run();
  await until(() => stack.poller.deliveries.length > 0);
  const first = Date.now();
  await until(() => stack.poller.deliveries.length > 2);
  const [waitedMs, left] = [Date.now() - first, await sql`table items`];
  await sql`update load set busy = false`;
  await running;

  expect(waitedMs).toBeGreaterThan(1900);
  expect([left.length, await sql`table items`, await scene.dead()]).toEqual([1, [], []]);
  expect(stack.poller.deliveries.filter(({ attempt }) => attempt > 1)).toEqual([]);
  expect(stack.consumer.logs.join()).toMatch(/"message":"waiting".*"message":"vacuum".*"tables":\["items"\]/);
});
