import { expect, test } from "@jest/globals";
import { endingAt } from "../../lib/aws/deadline.ts";
import { startRun, toQueue } from "../../lib/run/produce.ts";
import { report } from "../../lib/run/report.ts";
import { consume } from "../../lib/run/worker/consume.ts";
import { items, oldItems, setup } from "../support/engine.ts";

/** One run through a queue. Each job has `jobMs`, as an invocation would. */
async function runQueued(engine, jobMs = 60_000) {
  const messages = [];
  const queue = { send: async (some) => void messages.push(...some) };
  const { runId } = await startRun(toQueue(engine, queue), { trigger: "test" });
  for (const message of messages) {
    const deadline = Date.now() + jobMs;
    await consume({ ...engine, database: endingAt(deadline, engine.database) }, queue, message, { deadline });
  }
  return (await report(engine.database, runId)).policies[0];
}

test("a closing count that would outlive the consumer is ended, and so is the run", async () => {
  const db = await setup(`${items(3)}
    create function slow_once_done(id int) returns bool stable language plpgsql as $$ begin
      if exists (select from retention.jobs where status = 'done') then perform pg_sleep(50); end if;
      return id < 3;
    end $$`);

  const result = await runQueued(db.engine({ ...oldItems, where: "slow_once_done(id)" }), 1_000);

  expect(result).toMatchObject({ finished: true, status: "behind", rows: 2 });
  expect(
    await db.count("pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'"),
  ).toBe(0);
});

test("a warm consumer halves its batches after a timeout, and has forgotten that by the next run", async () => {
  const db = await setup(`${items(8)}
    create sequence deletes;
    create function time_out_once() returns trigger language plpgsql as $$ begin
      if nextval('deletes') = 1 then perform pg_cancel_backend(pg_backend_pid()), pg_sleep(1); end if;
      return null;
    end $$;
    create trigger time_out_once before delete on items execute function time_out_once()`);
  const sizes = [];
  const observe = ({ type, rows }) => type === "batch" && sizes.push(rows);
  const engine = db.engine({ ...oldItems, pace: { batchSize: 8 } }, { observe });

  await runQueued(engine);
  expect(sizes.splice(0)).toEqual([4, 4]);

  await db.sql`insert into items select n, '2020-01-01' from generate_series(1, 8) as n`;
  await runQueued(engine);
  expect(sizes).toEqual([8]);
});
