import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "@jest/globals";
import { deliver } from "../../lib/actions/call/deliver.ts";
import { lambdaHandlers } from "../../lib/actions/call/lambda.ts";
import { parsePolicyObject } from "../../lib/actions/index.ts";
import { check, plan, run } from "../../lib/index.ts";
import { useAws } from "../aws/setup.ts";
import { fileOf, items, OUR_NAMES, oldItems, range, setup } from "../support/engine.ts";
import { saying } from "../support/guarantees.ts";

const aws = useAws();

const calling = (call, last = "delete") => ({ ...oldItems, guard: false, actions: [{ call }, last] });

/** Handlers that note what they get. */
function recording(act = () => {}) {
  const batches = [];
  const search = (rows, context) => batches.push(rows) && act(rows, context);
  const ids = () =>
    batches
      .flat()
      .map(({ id }) => Number(id))
      .sort((a, b) => a - b);
  return { batches, ids, handlers: { search } };
}

const NOTES = `create table notes (id int primary key, item int references items on delete cascade, body text, ${OUR_NAMES});
  create index on notes (item);`;
const ofNotes = (...resources) => ({ tables: { notes: { resources } } });

describe("what a handler gets", () => {
  test("the key and the columns, as text or null, and exact", async () => {
    const db =
      await setup(`create table items (a bigint, "B" text, at timestamptz, tags int[], "__proto__" text, secret text, primary key (a, "B"));
      insert into items values (9007199254740993, 'it''s "\\', '2001-02-03 04:05:06.000007Z', '{1,2}', null, 's')`);
    const { batches, handlers } = recording();
    const policy = calling({ handler: "search", columns: ["AT", "tags", "a", "__proto__"] });
    expect((await db.plan(policy)).detail.resources).toEqual([{ kind: "search records", count: 1 }]);
    expect(await db.run(policy, { handlers })).toMatchObject({
      status: "done",
      rows: 1,
      resources: { deleted: 1 },
    });
    expect(batches.flat().map(Object.entries)).toEqual([
      [
        ["a", "9007199254740993"],
        ["B", `it's "\\`],
        ["at", "2001-02-03 04:05:06.000007+00"],
        ["tags", "{1,2}"],
        ["__proto__", null],
      ],
    ]);
  });

  test("each expired row once, a hundred to a call, and locked meanwhile", async () => {
    const db = await setup(items(250, 3));
    const free = [];
    const { batches, ids, handlers } = recording(async (rows) => {
      free.push(
        ...(await db.ids(
          `(select id from items where id in (${rows.map(({ id }) => id)}) for share skip locked) t`,
        )),
      );
    });
    expect(await db.run(calling("search"), { handlers })).toMatchObject({ status: "done", rows: 250 });
    expect([ids(), batches.length, free]).toEqual([range(1, 250), 3, []]);
  });

  test("another policy with the same call spares nothing", async () => {
    const db = await setup(
      `${items(1)} ${NOTES} alter table notes add done timestamptz; insert into notes (id, item) values (1, 1)`,
    );
    const { ids, handlers } = recording();
    const p = {
      table: "notes",
      where: "true",
      guard: false,
      actions: [{ call: "search" }, { set: { done: "now()" } }],
    };
    const other = { ...oldItems, actions: [{ call: "search", related: "notes" }, "delete"] };
    const config = { ...ofNotes({ call: "search" }), policies: { p, other } };
    expect(await run({ config, policies: ["p"], database: db.sql, handlers })).toMatchObject({ ok: true });
    expect(ids()).toEqual([1]);
  });
});

describe("in a table's resources", () => {
  test.each([
    ["a small family", 3, {}],
    ["a family of many pages", 5_200, {}],
    ["one that goes gradually", 5_200, { gradually: true }],
  ])("%s: every row that goes is given to each handler, and no other", async (_, size, how) => {
    const db = await setup(`${items(1, 1)} ${NOTES}
      insert into notes (id, item) select n, 1 + (n > ${size})::int from generate_series(1, ${size + 2}) n; analyze`);
    const [first, second] = [recording(), recording()];
    const resources = ["search", "cache"].map((handler) => ({ call: { handler, batchSize: 1000 } }));
    const { policies } = await run({
      config: fileOf({ ...oldItems, guard: false, actions: [{ delete: how }] }, ofNotes(...resources)),
      database: db.sql,
      handlers: { ...first.handlers, cache: second.handlers.search },
    });
    expect(policies).toMatchObject([{ status: "done", rows: 1 }]);
    expect([first.ids(), second.ids()]).toEqual([range(1, size), range(1, size)]);
    expect([await db.count("notes"), await db.count("retention.partial_resources")]).toEqual([2, 0]);
  });

  test("a row that leaves a large family between pages is not given, and one that changes is given again", async () => {
    const db = await setup(
      `${items(1, 1)} ${NOTES} insert into notes (id, item) select generate_series(1, 5200), 1; analyze`,
    );
    let moved;
    let changed;
    const { ids, handlers } = recording(async (rows) => {
      changed ??= Number(rows[0].id);
      if (moved || ids().length === rows.length) return;
      moved = range(1, 5200).find((id) => !ids().includes(id));
      await db.sql.unsafe(
        `update notes set item = 2 where id = ${moved}; update notes set body = 'new' where id = ${changed}`,
      );
    });
    const resources = ofNotes({ call: { handler: "search", columns: "body", batchSize: 1000 } });
    await run({ config: fileOf({ ...oldItems, guard: false }, resources), database: db.sql, handlers });
    expect(await db.ids("notes")).toEqual([moved]);
    expect(ids()).toEqual(
      range(1, 5200).flatMap((id) => (id === moved ? [] : id === changed ? [id, id] : id)),
    );
  });
});

describe("a handler that fails", () => {
  test("only the row to blame stays, and the error's text is nowhere", async () => {
    const db = await setup(items(20));
    const { handlers } = recording((rows) => {
      const isBad = rows.some(({ id }) => id === "7");
      rows.length = 0;
      if (isBad) throw new Error("jane@example.com");
    });
    const events = [];
    const result = await db.run(calling("search"), { handlers, onEvent: (event) => events.push(event) });
    expect(result).toMatchObject({
      status: "failed",
      rows: 19,
      errors: [saying(/^row id = 7: Handler "search" failed/)],
    });
    expect(await db.ids("items")).toEqual([7]);
    const stored = await db.column("select schema_to_xml('retention', true, false, '')::text");
    expect(JSON.stringify([result, events, stored])).not.toContain("jane");
  });

  const details = { handler: "search", timeoutMs: 50 };
  const rows = range(1, 64).map((id) => ({ id: `${id}` }));

  test("halving takes two calls for each level", async () => {
    const { batches, handlers } = recording(
      async (some) => some.some(({ id }) => id === "9") && Promise.reject(null),
    );
    const answers = await deliver(handlers, { ...details, timeoutMs: 10_000 }, rows);
    expect([
      batches.length,
      answers.flatMap((answer, index) => (answer === "deleted" ? [] : index + 1)),
    ]).toEqual([13, [9]]);
  });

  test.each([
    ["hangs", () => new Promise(() => {})],
    [
      "returns at the signal",
      (_, { signal }) => new Promise((resolve) => signal.addEventListener("abort", resolve)),
    ],
    ["throws at the signal", (_, { signal }) => sleep(60_000, 0, { signal })],
  ])("one that %s has not succeeded, and is not called again", async (_, act) => {
    const { batches, handlers } = recording(act);
    const answers = await deliver(handlers, details, rows);
    expect([batches.length, [...new Set(answers.map(({ code }) => code))]]).toEqual([1, ["HandlerTimeout"]]);
  });

  test("after a deadline the row is free, and is tried again", async () => {
    const db = await setup(items(1));
    const signals = [];
    const search = (_, { signal }) => signals.push(signal) === 1 && new Promise(() => {});
    expect(
      await db.run(calling({ handler: "search", timeout: "50ms" }), { handlers: { search } }),
    ).toMatchObject({ status: "done", rows: 1 });
    expect(signals.map(({ aborted }) => aborted)).toEqual([true, false]);
  });

  test("a function's error halves the batch, and Lambda's own refusal does not", async () => {
    const handlers = lambdaHandlers({ search: "arn:aws:lambda:us-east-1:000000000000:function:f" });
    const answers = async () =>
      (await deliver(handlers, { ...details, timeoutMs: 10_000 }, rows.slice(0, 2))).map(
        (each) => each.code ?? each,
      );
    aws.lambda.functions.set("f", async (event) => ({
      failed: event.handler !== "search" || event.rows.some(({ id }) => id === "2"),
    }));
    expect(await answers()).toEqual(["deleted", "HandlerFailed"]);
    aws.fail("Invoke", "TooManyRequestsException");
    expect([await answers(), aws.calls.length]).toEqual([Array(2).fill("TooManyRequestsException"), 4]);
  });
});

describe("refusals", () => {
  test.each([
    [
      "its own",
      [{ set: { n: 1 } }, { call: "serch" }, "delete"],
      {},
      /no handler "serch". Did you mean "search"/,
    ],
    ["a resource's", ["delete"], ofNotes({ call: "toString" }), /no handler "toString". Give it/],
  ])("%s missing handler: run changes nothing, and plan needs none", async (_, actions, rest, message) => {
    const db = await setup(`${items(1, 0, "n int")} ${NOTES}`, {}, { migrated: false });
    const options = { config: fileOf({ ...oldItems, actions }, rest), database: db.sql };
    const [before, { handlers }] = [await db.snapshot(), recording()];
    expect(await run({ ...options, handlers })).toMatchObject({
      runId: null,
      policies: [{ status: "refused", errors: [saying(message)] }],
    });
    expect(await db.snapshot()).toEqual(before);
    expect((await plan(options)).policies).toMatchObject([{ rows: 1 }]);
    expect([(await check(options)).ok, (await check({ ...options, handlers })).ok]).toEqual([true, false]);
  });

  test("a generator is refused, and fails its rows where a wrapper hides it", async () => {
    const db = await setup(items(1));
    const policy = { ...oldItems, actions: [{ call: "search" }, "delete"] };
    function* search() {}
    await expect(db.run(policy, { handlers: { search } })).rejects.toMatchObject({ kind: "refused" });
    expect(await db.run(policy, { handlers: { search: () => search() } })).toMatchObject({
      status: "failed",
      errors: [saying(/"search" is a generator/)],
    });
    expect(await db.ids("items")).toEqual([1]);
  });

  test("handlers must be functions", async () => {
    expect((await run({ handlers: { search: undefined } })).error.message).toBe(
      '"handlers" must be an object of functions.',
    );
  });

  test.each([
    [[{ call: "search" }], /would never finish/],
    [
      [{ set: { n: null } }, { call: { handler: "search", columns: "n" } }, "delete"],
      /overwritten before call reads it/,
    ],
    [[{ call: { handler: "search", timeout: "1 minute" } }, "delete"], /at most 10 seconds/],
    [[{ call: { handler: "search", batchSize: 1001 } }, "delete"], /from 1 to 1000/],
    [[{ call: "two words" }, "delete"], /handler's name/],
  ])("%j", (actions, message) => {
    expect(() => parsePolicyObject(fileOf({ ...oldItems, actions }))).toThrow(message);
  });
});
