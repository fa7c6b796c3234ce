import * as library from "../../lib/index.ts";
import { expectAsReleased, RUNS } from "./answers.ts";
import { releasedDatabase } from "./database.ts";

const { approve, check, migrate, pause, plan, restore, resume, run, stats, status, RetentionError } = library;

test("run takes every released option, and sends the released events", async () => {
  const db = await releasedDatabase();
  const events = [];
  const carts = {
    table: "carts",
    groupBy: "owner",
    tenant: "select length(carts.owner)",
    expire: { at: "at" },
  };

  const result = await run({
    database: db.sql,
    config: { version: 1, policies: { carts: { ...carts, guard: { maxRows: 1 }, actions: ["delete"] } } },
    policies: ["carts"],
    group: "bob",
    tenant: 3n,
    deadline: new Date(Date.now() + 60_000),
    signal: new AbortController().signal,
    workers: 1,
    onEvent: (event) => events.push(event),
    trigger: "sync",
    approve: true,
  });

  expectAsReleased("library-run", { result, ...Object.fromEntries(events.map((each) => [each.type, each])) });
  expect(await db.ids("carts")).toEqual([1, 4]);
});

test("the other calls take every released option", async () => {
  const { url: database, options } = await releasedDatabase();
  const of = (name) => ({ ...options, policies: [name] });
  const work = {
    deadline: Date.now() + 60_000,
    signal: new AbortController().signal,
    workers: 1,
    onEvent() {},
  };

  expectAsReleased("library-calls", {
    check: await check(of("tokens")),
    warning: (await check(of("posts"))).problems.find(({ remedy }) => remedy),
    plan: await plan({ ...of("sessions"), group: "bob", tenant: "bob" }),
    status: (await status(of("drafts"))).policies,
    stats: await stats({ database, since: "2 hours", policies: ["sessions"], tenant: "ann" }),
    approve: await approve({ ...of("invoices"), ...work, runId: RUNS.held }),
    pause: await pause({ ...of("logs"), reason: "audit" }),
    resume: await resume(of("logs")),
    restore: await restore({ ...of("profiles"), runId: RUNS.undoable }),
  });
  expect(await migrate({ database })).toMatchObject({ applied: expect.any(Array) });
});

test("an option that is undefined has its default", async () => {
  const { options } = await releasedDatabase();
  const unset = { deadline: undefined, signal: undefined, workers: undefined, onEvent: undefined };

  const result = await run({
    ...options,
    ...unset,
    policies: ["logs"],
    trigger: undefined,
    approve: undefined,
  });

  expect(result).toMatchObject({ ok: true, policies: [{ rows: 3 }] });
});

test("a failure is a RetentionError, which run returns and plan throws", async () => {
  const { options } = await releasedDatabase();
  const unknown = { ...options, policies: ["unknown"] };

  const result = await run(unknown);

  expect(result).toMatchObject({ ok: false, runId: null, policies: [], error: { kind: "refused" } });
  expect(result.error).toBeInstanceOf(RetentionError);
  await expect(plan(unknown)).rejects.toBeInstanceOf(RetentionError);
});
