import { readFileSync } from "node:fs";

export const FIXTURES = "test/release/fixtures";
export const fixture = (name) => readFileSync(`${FIXTURES}/${name}`, "utf8");

export const RUNS = JSON.parse(fixture("runs.json"));

/** Clocks, wording and the way rows are searched for are free to change, so only their types are compared. */
const VARYING =
  /At$|[dD]urationMs$|^(now|at|since|date|overdueSeconds|message|remedy|warnings|sql|strategy)$/;

function steady(key, value) {
  // An error now begins with the name of its trigger.
  if (typeof value === "string" && value.includes("in trigger")) return value.replace(/in trigger .*?, /, "");
  const isNewId =
    typeof value === "string" && /^[0-9a-f-]{36}$/.test(value) && !Object.values(RUNS).includes(value);
  if (value === null || value === undefined || !(isNewId || VARYING.test(key))) return value;
  return `<${Array.isArray(value) ? "list" : typeof value}>`;
}

/** Expects every field of the release's answer, with the same value. */
export function expectAsReleased(name, answer) {
  const released = JSON.parse(fixture(`answers/${name}.json`));
  expect(JSON.parse(JSON.stringify(answer, steady))).toMatchObject(released);
}
