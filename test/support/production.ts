import { jest } from "@jest/globals";
import { items, oldItems } from "./engine.ts";

const HOUR = 3_600_000;
const inHours = (hours) => new Date(Date.now() + hours * HOUR).toISOString().slice(11, 16);

export const OPEN = { window: { from: inHours(-1), to: inHours(1) } };
export const CLOSED = { window: { from: inHours(2), to: inHours(3) } };

/** Moves this process's clock on, until the mocks are restored. */
export function passHours(hours) {
  const real = () => performance.timeOrigin + performance.now();
  jest.spyOn(Date, "now").mockImplementation(() => Math.round(real()) + hours * HOUR);
}

/** A yearly cron whose time is half a year away, so that it never comes during a test. */
export const FAR_OFF = `0 0 1 ${((new Date().getUTCMonth() + 6) % 12) + 1} *`;

/** 1,000 expired `items`, 3 expired `others`, and a switch to wait on. */
export const TWO_TABLES = `${items(1000)} ${items(3).replaceAll("items", "others")}
  create table load (busy boolean); insert into load values (false);`;

export const plain = { ...oldItems, guard: false };
export const slow = { ...plain, pace: { batchSize: 1, pause: "20ms" } };
export const others = { ...plain, table: "others" };
export const patient = { ...plain, pace: { batchSize: 400, waitWhile: "select busy from load" } };
