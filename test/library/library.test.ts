import { execFileSync } from "node:child_process";
import { drizzle } from "drizzle-orm/postgres-js";
import postgres from "postgres";
import { run } from "../../lib/index.ts";
import { fileOf, items, oldItems, setup } from "../support/engine.ts";

test("the caller's client is used as it is, and left as it was", async () => {
  const db = await setup(items(3, 1));
  const client = db.connect({ max: 1, transform: postgres.pascal, types: { bigint: postgres.BigInt } });
  drizzle(client);
  const state = () => client`select name, setting from pg_settings order by name`;
  const before = await state();
  expect(await db.run({ ...oldItems, undo: "1 day" }, { database: client })).toMatchObject({
    status: "done",
    rows: 3,
  });
  expect(await state()).toEqual(before);
  expect(await client`select count(*) as row_count from items`).toEqual([{ RowCount: 1n }]);
});

test.each([
  [{ config: "no-such-file.yaml" }, /no-such-file/],
  [{ config: fileOf({ ...oldItems, expire: { after: 0 } }) }, /longer than zero/],
  [{ policies: ["q"] }, /no policy "q"/],
  [{ group: 1 }, /grouped by one column/],
  [{ group: undefined }, /"group" is undefined/],
  [{ deadline: 5000 }, /not a length of time/],
  [{ dryRun: true }, /no option "dryRun"/],
  [{ policy: "p" }, /no option "policy"/],
  [{ approve: "false" }, /must be a boolean/],
  [{ tenant: null }, /"tenant" must be a string/],
  [{ policies: "p" }, /must be a list/],
  [{ database: () => {} }, /client of postgres.js/],
  [{ workers: 0 }, /workers/],
])("run with %j resolves to its failure, and changes nothing", async (options, cause) => {
  const db = await setup(items(1));
  const result = await run({ config: fileOf(oldItems), database: db.sql, ...options });
  expect(result).toMatchObject({
    ok: false,
    error: { kind: "refused", message: expect.stringMatching(cause) },
  });
  expect(await db.count("items")).toBe(1);
});

test("a database that cannot be reached is in the result, without its password", async () => {
  const db = await setup("");
  const database = Object.assign(new URL("/absent", db.url), { password: "hunter2" }).href;
  const { ok, error } = await run({ config: fileOf(oldItems), database });
  expect([ok, error.message]).toEqual([false, expect.stringContaining('"absent" does not exist')]);
  expect(error.stack).not.toContain("hunter2");
});

test("a deadline that has passed starts nothing", async () => {
  const db = await setup(items(3));
  expect(await db.run(oldItems, { deadline: Date.now() - 1 })).toMatchObject({
    status: "behind",
    rows: 0,
    finished: true,
  });
});

test.each([
  ["pages", {}],
  ["groups", { groupBy: "shelf" }],
  ["oldest-first", { pace: { batchSize: 50, rowsPerRun: 1000 } }],
])("a run by %s that is stopped after each batch is carried on by the next", async (strategy, change) => {
  const db = await setup(`${items(200, 5, "shelf int")} update items set shelf = id % 3;`);
  const policy = { ...oldItems, pace: { batchSize: 50 }, ...change };
  expect((await db.plan(policy)).detail.strategy).toBe(strategy);
  const results = [];
  for (let call = 0; call < 10 && results.at(-1)?.status !== "done"; call++) {
    const stop = new AbortController();
    results.push(
      await db.run(policy, { signal: stop.signal, onEvent: ({ type }) => type === "batch" && stop.abort() }),
    );
  }
  expect(results[0]).toMatchObject({ status: "behind", rows: 50 });
  expect([results.at(-1).status, await db.count("items")]).toEqual(["done", 5]);
});

test("the next call starts at the page where the last one stopped", async () => {
  const db = await setup(items(5000));
  const stop = new AbortController();
  const policy = { ...oldItems, guard: false };
  await db.run(policy, { signal: stop.signal, onEvent: ({ batch }) => batch === 2 && stop.abort() });
  const [stoppedAt] = await db.column("select (rest ->> 'from')::int from retention.jobs");
  const { runId } = await db.run(policy);
  expect(stoppedAt).toBeGreaterThan(0);
  expect(
    await db.column(
      `select (slice ->> 'from')::int from retention.jobs where run_id = '${runId}' order by id`,
    ),
  ).toEqual([stoppedAt, 0]);
});

test("events tell each batch and the total", async () => {
  const db = await setup(items(25));
  const events = [];
  await db.run({ ...oldItems, pace: { batchSize: 10 } }, { onEvent: (event) => events.push(event) });
  expect(events.filter(({ type }) => type !== "progress")).toMatchObject([
    { batch: 1, rows: 10 },
    { batch: 2, rows: 10 },
    { batch: 3, rows: 5 },
    { type: "total", report: { rows: 25 } },
  ]);
});

test("importing the library loads neither the CDK nor an AWS client", () => {
  const hook = `export const resolve = (name, context, next) => { if (/^(@aws|aws-cdk|constructs)/.test(name)) throw name; return next(name, context); }`;
  const script = `
    (await import("node:module")).register("data:text/javascript," + encodeURIComponent(${JSON.stringify(hook)}));
    console.log(Object.keys(await import("./lib/index.ts")).join());`;
  const output = execFileSync(process.execPath, ["--import", "tsx", "--input-type=module", "-e", script], {
    encoding: "utf8",
  });
  expect(output.trim()).toBe(
    "RetentionError,approve,check,coverage,coverageMarkdown,erase,history,historyMarkdown,migrate,pause,plan,planMarkdown,receipts,restore,resume,run,stats,status,toPrometheus",
  );
});
