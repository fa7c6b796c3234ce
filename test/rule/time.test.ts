import { afterEach, describe, expect, jest, test } from "@jest/globals";
import { parsePolicyText } from "../../lib/actions/index.ts";
import { approve, check, plan, run, status } from "../../lib/index.ts";
import { closingOf } from "../../lib/policy/values/window.ts";
import { createProject, printed } from "../cli/project.ts";
import { setup } from "../support/engine.ts";
import { checked, saying } from "../support/guarantees.ts";
import { CLOSED, OPEN, others, passHours, patient, plain, slow, TWO_TABLES } from "../support/production.ts";
import { until } from "../support/until.ts";

afterEach(() => jest.restoreAllMocks());

describe("a window", () => {
  test.each([
    ["22:00", "05:00", "2026-01-10T20:59:59Z", "closed"],
    ["22:00", "05:00", "2026-01-10T21:00:00Z", "2026-01-11T04:00:00Z"],
    ["22:00", "05:00", "2026-01-11T04:00:00Z", "closed"],
    ["9:30", "24:00", "2026-07-01T12:00:30Z", "2026-07-01T22:00:00Z"],
    ["01:00", "02:30", "2026-03-29T00:10:00Z", "2026-03-29T01:00:00Z"],
    ["01:00", "05:00", "2026-10-24T23:10:00Z", "2026-10-25T04:00:00Z"],
  ])("from %s to %s in Paris, seen at %s, ends: %s", (from, to, at, end) => {
    const { schedule } = parsePolicyText(
      `{ schedule: { timezone: Europe/Paris, window: { from: ${from}, to: ${to} } }, policies: {} }`,
    );

    expect(closingOf(schedule, Date.parse(at))).toBe(Date.parse(end === "closed" ? at : end));
  });

  test.each([
    ["{ from: 1am, to: '05:00' }", /:2: schedule.window.from "1am" is not a time/],
    ["{ from: '01:00', to: '25:00' }", /is not a time/],
    ["{ from: '1:00', to: '01:00' }", /at the same time/],
    ["{ from: '01:00' }", /\bto\b/],
  ])("%s is refused", (window, message) => {
    expect(() => parsePolicyText(`schedule:\n  window: ${window}\npolicies: {}`, "f")).toThrow(message);
  });

  test("that is closed stops a full run, but neither a scoped one nor one that ignores it", async () => {
    const db = await setup(TWO_TABLES);
    const policies = { p: { ...others, groupBy: "id" }, off: { ...plain, enabled: false } };
    const options = { database: db.sql, config: { schedule: CLOSED, policies } };

    expect((await plan(options)).policies[0]).toMatchObject({ rows: 3, detail: { window: { open: false } } });
    expect(await run(options)).toMatchObject({
      ok: true,
      policies: [
        { status: "behind", rows: 0, waiting: saying(/window.* is closed/) },
        { status: "disabled" },
      ],
    });
    await run({ ...options, policies: ["p"], group: 1 });
    expect(await db.ids("others")).toEqual([2, 3]);
    expect((await run({ ...options, ignoreWindow: true })).policies[0]).toMatchObject({
      status: "done",
      rows: 2,
    });
  });

  test("that is closed is shown by plan, and run prints the way past it", async () => {
    const { cli, write, count } = await createProject(TWO_TABLES);
    write(` ${JSON.stringify({ others })}\nschedule: ${JSON.stringify(CLOSED)}`);

    expect((await cli("plan")).stdout).toMatch(/window +\d\d:\d\d to \d\d:\d\d UTC: closed now/);
    const { code, stdout } = await cli("run");
    expect([code, await count("others")]).toEqual([0, 3]);
    await cli(...printed(stdout, "run"));
    expect(await count("others")).toBe(0);
  });

  test("that closes during a run lets no further batch start", async () => {
    const db = await setup(TWO_TABLES);
    const onEvent = ({ type, batch }) => type === "batch" && batch === 2 && passHours(2);

    const { policies } = await run({
      database: db.sql,
      config: { schedule: OPEN, policies: { slow } },
      onEvent,
    });

    expect(policies).toMatchObject([{ status: "behind", rows: 2, waiting: saying(/is closed/) }]);
    expect(await db.count("items")).toBe(998);
  });

  test("that is closed refuses an approval, which can then still be given", async () => {
    const db = await setup(TWO_TABLES);
    const policies = { p: { ...others, guard: { maxRows: 1 } } };
    const { runId } = await run({ database: db.sql, config: { schedule: OPEN, policies } });
    const later = { database: db.sql, config: { schedule: CLOSED, policies }, runId };

    expect((await approve(later)).error).toMatchObject({
      kind: "refused",
      message: saying("--ignore-window"),
    });
    expect((await approve({ ...later, ignoreWindow: true })).policies).toMatchObject([
      { status: "done", rows: 3 },
    ]);
  });

  test("is checked against the schedule's starts", async () => {
    const db = await setup(`${TWO_TABLES} create index on others (at)`);
    const problemsOf = async (cron) => {
      const schedule = { cron, window: { from: "23:00", to: "02:00" } };
      return (await check({ database: db.sql, config: { schedule, policies: { others } } })).problems;
    };

    expect(await problemsOf("@daily")).toEqual([]);
    expect(await problemsOf("0 1,2 * * *")).toMatchObject([{ message: saying("a run at 02:00, outside") }]);
  });
});

describe("a deadline", () => {
  test("keeps to the file's order, unless shares are asked for", async () => {
    const db = await setup(TWO_TABLES);
    const options = { database: db.sql, config: { policies: { slow, others } } };
    const onEvent = (hours) => (event) => event.type === "batch" && passHours(hours);

    const ordered = await run({ ...options, deadline: Date.now() + 3_600_000, onEvent: onEvent(1) });
    jest.restoreAllMocks();
    let hours = 0;
    const shared = await run({
      ...options,
      deadline: Date.now() + 9.5 * 3_600_000,
      shareTime: true,
      onEvent: (event) => event.type === "batch" && passHours(++hours),
    });

    expect(ordered.policies).toMatchObject([{ rows: 1 }, { status: "behind", rows: 0 }]);
    // Each batch takes an hour: five for the first policy, one for the second, and the rest for the first again.
    expect(shared.policies).toMatchObject([
      { status: "behind", rows: 9, finished: true },
      { status: "done", rows: 3 },
    ]);
  });

  test("with shares gives a later turn that finishes the policy", async () => {
    const db = await setup(TWO_TABLES);
    const config = { policies: { halves: { ...plain, pace: { batchSize: 500 } }, others } };
    const totals = [];
    function onEvent({ type, report }) {
      if (type === "batch") passHours(0.6);
      if (type === "total") totals.push(`${report.name} ${report.status} ${report.rows}`);
    }

    await run({ database: db.sql, config, deadline: Date.now() + 3_600_000, shareTime: true, onEvent });

    expect(totals).toEqual(["halves behind 500", "others done 3", "halves done 1000"]);
  });
});

describe("waitWhile", () => {
  test("holds back the next batch, says why, and goes on when it is false", async () => {
    const db = await setup(`${TWO_TABLES}
      create function strain() returns trigger language plpgsql as
        'begin update load set busy = (select count(*) = 600 from items); return null; end';
      create trigger strain after delete on items execute function strain()`);
    const options = { database: db.url, config: { policies: { patient } } };
    const events = [];

    const running = run({ ...options, onEvent: (event) => events.push(event) });
    await until(() => events.some(({ type }) => type === "waiting"));
    const [left, health, planned] = [await db.count("items"), await status(options), await plan(options)];
    await db.sql`update load set busy = false`;

    expect((await running).policies).toMatchObject([{ status: "done", rows: 1000, waiting: undefined }]);
    expect(left).toBe(600);
    expect(health.policies[0].lastRun.waiting).toBe("pace.waitWhile is true: select busy from load");
    expect(planned.policies[0].detail.waitWhile.waiting).toBe(true);
  });

  test("that stays true gives the next policy its turn under --for", async () => {
    const { cli, cliWith, write, count } = await createProject(`${TWO_TABLES} update load set busy = true`);
    write(` ${JSON.stringify({ patient, others })}`);
    await cli("migrate");
    const interrupt = new AbortController();

    const running = cliWith({ signal: interrupt.signal })("run", "--for", "60m");
    await until(() => count("retention.run_policies where details ? 'waiting'"));
    passHours(0.6);
    await until(async () => (await count("others")) === 0);
    interrupt.abort();
    const { code, stdout } = await running;

    expect([code, await count("items")]).toEqual([0, 1000]);
    expect(stdout.match(/patient is waiting, because .* select busy from load/g)).toHaveLength(1);
    expect(stdout).toMatch("patient: behind");
    expect(await cli("run", "--for", "0s")).toMatchObject({ code: 2, stderr: saying("longer than zero") });
  });

  test("that cannot be answered changes nothing", async () => {
    const db = await setup(TWO_TABLES);
    const waiting = (waitWhile) => ({ ...plain, pace: { waitWhile } });

    expect(await checked(db, waiting("select bsy from load"), "error")).toEqual([
      saying('"bsy" does not exist'),
    ]);
    expect(await checked(db, waiting("select 7"), "warning")).toContainEqual(
      saying("neither true nor false"),
    );
    expect(await db.run(waiting("select true from others"))).toMatchObject({ status: "failed", rows: 0 });
  });
});
