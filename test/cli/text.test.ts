import { execFileSync } from "node:child_process";
import fc from "fast-check";
import { hintsFor, withoutPassword } from "../../lib/cli/hints.ts";
import { tallyText } from "../../lib/cli/progress.ts";
import { prose, render, styled, toJson } from "../../lib/cli/text.ts";
import { percent, period } from "../../lib/cli/views/words.ts";

const terminal = { write() {}, isTTY: true, columns: 30 };

test("colour is for terminals, unless NO_COLOR is set", () => {
  const lines = [[styled("red", "failed")]];
  expect(render(lines, terminal, {})).toBe("\x1b[31mfailed\x1b[0m\n");
  expect(render(lines, terminal, { NO_COLOR: "1" })).toBe("failed\n");
  expect(render(lines, terminal, { TERM: "dumb" })).toBe("failed\n");
  expect(render(lines, { write() {} }, {})).toBe("failed\n");
});

test("prose folds under itself on a terminal only", () => {
  const lines = [["rule  ", prose("Delete rows of sessions that have expired.")]];
  expect(render(lines, terminal, {})).toBe("rule  Delete rows of sessions\n      that have expired.\n");
  expect(render(lines, { write() {} }, {})).toBe("rule  Delete rows of sessions that have expired.\n");
});

test("no text reaches a terminal with a control character in it, and JSON still reads back", () => {
  const unit = fc.constantFrom(...'a "\\\n\r\t\x07\x1b\x7f\x9b\u2028\u202eé😀');
  fc.assert(
    fc.property(fc.string({ unit }), (text) => {
      expect(render([text], terminal, {}).slice(0, -1)).toMatch(/^[ -~é😀]*$/u);
      expect(toJson({ text })).toMatch(/^[ -~é😀\n]*$/u);
      expect(JSON.parse(toJson({ text }))).toEqual({ text });
    }),
    { seed: 1 },
  );
});

test("a shell reads a printed command back word for word", () => {
  const words = ["it's", "a b", "$HOME", "`id`", "*", "", "~", "a;b", '"', "\\", "é"];
  const command = hintsFor({ config: "my policies.yaml" }, {})(...words);
  const echoed = execFileSync("sh", ["-c", `printf '%s\\n' ${command}`], { encoding: "utf8" });
  expect(echoed.split("\n").slice(0, -1)).toEqual(["pg-retention", ...words, "--config", "my policies.yaml"]);
});

test("a printed command names the same database without its password, and npx if that started us", () => {
  const hint = hintsFor({ databaseUrl: "postgres://app:hunter2@db/shop" }, { npm_command: "exec" });
  expect(hint("run")).toBe("npx pg-retention run --database-url postgres://app@db/shop");
  expect(hintsFor({}, { npm_command: "run-script" })("resume")).toBe("npx pg-retention resume");
});

test.each([
  ["postgres://app:p@ss/w rd@db:5432/shop", "postgres://app@db:5432/shop"],
  ["postgres://db:5432/shop?password=x&sslmode=require", "postgres://db:5432/shop?sslmode=require"],
  ["postgres://db/shop?sslpassword=x&password=y&user=app", "postgres://db/shop?user=app"],
  ["host=db password = 'a \\' b' user=app", "host=db  user=app"],
  ["host=db password=a\\ b user=app", "host=db  user=app"],
  ["postgres://app:x@db:5432/shop?application_name=a@b", "postgres://app@db:5432/shop?application_name=a@b"],
  ["postgres://db:5432/shop?user=app@server", "postgres://db:5432/shop?user=app@server"],
  ["postgres://app@db:5432/shop", "postgres://app@db:5432/shop"],
])("%s loses its password and nothing else", (text, expected) => {
  expect(withoutPassword(text)).toBe(expected);
});

test("progress gives rows, rate and time left", () => {
  const tally = { policy: "sessions", startedAt: 0, rows: 250_000, share: 0.25 };
  expect(tallyText(tally, 10_000)).toBe("sessions: 25%, 250,000 rows, 25,000 rows/s, about 30 seconds left");
});

test("figures are not rounded into something untrue", () => {
  expect([0, 0.0001, 0.5, 0.9999, 1].map(percent)).toEqual(["0%", "under 0.1%", "50%", "over 99.9%", "100%"]);
  expect([-1, 1, 119, 7200, 86_400 * 400].map(period)).toEqual([
    "0 seconds",
    "1 second",
    "119 seconds",
    "2 hours",
    "400 days",
  ]);
});
