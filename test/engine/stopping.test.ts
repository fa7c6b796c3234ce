import { spawn } from "node:child_process";
import { once } from "node:events";
import { jest } from "@jest/globals";
import postgres from "postgres";
import { approve, pause, plan, run } from "../../lib/index.ts";
import { createProject } from "../cli/project.ts";
import { built } from "../support/built.ts";
import { fileOf, items, oldItems, setup } from "../support/engine.ts";
import { waitingFor } from "../support/guarantees.ts";
import { passHours } from "../support/production.ts";
import { startProxy } from "../support/proxy.ts";
import { until } from "../support/until.ts";

const GATE = `create function gate() returns boolean language plpgsql set lock_timeout = 0
  as 'begin perform pg_advisory_xact_lock_shared(1); return true; end';`;

/** Whatever calls `gate()` waits, until the function that this returns is called. */
async function closeGate(db) {
  const keeper = db.connect({ max: 1 });
  await keeper`select pg_advisory_lock(1)`;
  return () => keeper`select pg_advisory_unlock(1)`;
}

const inAnHour = () => ({ deadline: Date.now() + 3_600_000 });
afterEach(() => jest.restoreAllMocks());

describe("a count that would never end", () => {
  const policy = { ...oldItems, where: "gate()" };

  async function interrupted(optionsFor, interrupt?) {
    const db = await setup(items(3) + GATE);
    const open = await closeGate(db);
    const running = db.run(policy, optionsFor(db));
    await until(() => waitingFor(db, "advisory"));
    await interrupt?.(db);
    const { status } = await running;
    await until(async () => (await waitingFor(db, "advisory")) === 0);
    await open();
    expect(await db.count("items")).toBe(3);
    return status;
  }
  const pausing = (db) => pause({ config: fileOf(policy), database: db.sql });

  test("ends at the deadline", async () => {
    expect(await interrupted(inAnHour, () => passHours(2))).toBe("behind");
  });

  test("ends at a signal", async () => {
    const stop = new AbortController();
    expect(
      await interrupted(
        () => ({ signal: stop.signal }),
        () => stop.abort(),
      ),
    ).toBe("behind");
  });

  test("ends at a pause", async () => {
    expect(await interrupted(() => ({}), pausing)).toBe("paused");
  });

  test("ends at a pause where the run has one worker", async () => {
    const options = (db) => ({ database: db.url, workers: 1, signal: AbortSignal.timeout(30_000) });
    expect(await interrupted(options, pausing)).toBe("paused");
  });
});

test("many groups are counted a few to a transaction", async () => {
  const db = await setup(`${items(1000)} create function tell(id int) returns boolean language plpgsql
    as $$ begin raise notice 'seen in %', now() using detail = id; return true; end $$`);
  const seen = new Map();
  const onnotice = ({ message, detail }) => seen.set(message, (seen.get(message) ?? new Set()).add(detail));
  const policy = { ...oldItems, where: "tell(id)", groupBy: "id", guard: { maxRows: 1 } };
  const result = await db.run(policy, { database: db.connect({ onnotice }) });
  expect(result).toMatchObject({ status: "held", holds: [{ matched: 1000 }] });
  expect([...seen.keys()].filter((message) => message.startsWith("seen in")).length).toBeGreaterThanOrEqual(
    5,
  );
});

describe("a server that stops answering", () => {
  const SILENT = { kind: "throttled", code: "ServerSilent" };
  const never = () => new Promise(() => {});
  let db;
  let proxy;
  let client;

  beforeEach(async () => {
    db = await setup(items(500));
    proxy = await startProxy(db.url);
    client = postgres(proxy.url, { onnotice: () => {} });
  });
  afterEach(() => {
    jest.useRealTimers();
    proxy.stop();
    return client.end({ timeout: 0 });
  });

  test.each(["deadline", "signal"])("does not keep a run past its %s", async (limit) => {
    const stop = new AbortController();
    const result = await run({
      config: fileOf({ ...oldItems, pace: { batchSize: 1, pause: "10ms" } }),
      database: client,
      ...(limit === "signal" ? { signal: stop.signal } : inAnHour()),
      onEvent({ type }) {
        if (type !== "batch") return;
        proxy.onReply = () => {
          if (limit === "signal") stop.abort();
          else passHours(2);
          return never();
        };
      },
    });
    expect(result).toMatchObject({ ok: false, error: SILENT });
    expect(await db.count("items")).toBe(499);
  });

  test("is given up on with neither, a little after the longest statement", async () => {
    await client`select 1`;
    jest.useFakeTimers({
      doNotFake: ["nextTick", "setImmediate", "setTimeout", "clearTimeout", "queueMicrotask"],
    });
    const silenced = new Promise((resolve) => {
      proxy.onReply = () => {
        resolve();
        return never();
      };
    });
    const planning = plan({ config: fileOf(oldItems), database: client });
    await silenced;
    jest.advanceTimersByTime((10 * 60 + 18) * 1_000);
    await expect(planning).rejects.toMatchObject(SILENT);
  });
});

describe("an approval can be repeated", () => {
  const policy = { ...oldItems, guard: { maxRows: 5 }, pace: { batchSize: 10 } };

  test("after its process was killed", async () => {
    const project = await createProject(
      `${items(30)} ${GATE}
       create function stall() returns trigger language plpgsql as 'begin perform gate(); return old; end';
       create trigger stall before delete on items for each row when (old.id = 15) execute function stall()`,
      ` ${JSON.stringify({ p: policy })}`,
    );
    const { runId } = (await project.cli("run", "--json")).json;
    const open = await closeGate(project);
    const child = spawn(
      process.execPath,
      [await built("cli"), "approve", runId, "--config", project.config],
      {
        env: { DATABASE_URL: project.url },
      },
    );
    await until(() => waitingFor(project, "advisory")).finally(() => child.kill("SIGKILL"));
    await once(child, "close");
    await open();
    expect(await project.count("items")).toBe(20);

    expect(await project.cli("approve", runId, "--json")).toMatchObject({
      code: 0,
      json: { policies: [{ status: "done", rows: 30 }] },
    });
    expect(await project.cli("approve", runId)).toMatchObject({ code: 2 });
  });

  test.each([
    ["before it began", 0],
    ["after a batch", 10],
  ])("after it was stopped %s", async (_, rows) => {
    const db = await setup(items(30));
    const options = { config: fileOf(policy), database: db.sql, runId: (await db.run(policy)).runId };
    const stop = new AbortController();
    if (rows === 0) stop.abort();
    await approve({
      ...options,
      signal: stop.signal,
      onEvent: ({ type }) => type === "batch" && stop.abort(),
    });
    expect(await db.count("items")).toBe(30 - rows);
    expect(await approve(options)).toMatchObject({ policies: [{ status: "done", rows: 30 }] });
  });
});
