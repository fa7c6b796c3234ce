import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, test } from "@jest/globals";
import fc from "fast-check";
import { loadPolicyFile, parsePolicyText } from "../../lib/actions/index.ts";
import { fileWith, policyOf, problemsIn, problemsOf } from "./support.ts";

const folder = mkdtempSync(join(tmpdir(), "policy-"));
afterAll(() => rmSync(folder, { recursive: true }));

function load(content) {
  writeFileSync(join(folder, "r.yaml"), content);
  return loadPolicyFile(join(folder, "r.yaml"));
}

const CLEAN = `version: 1
policies:
  p:
    table: t
    age: [created_at]
    where: |
      city = 'Zürich'
      and done
    expire: { after: 30 days, beyondNewest: 100 }
    keep:
      - where: pinned
    enabled: true
    actions: [delete]
`;
const { policies: EXPECTED, document } = parsePolicyText(CLEAN);

test.each([
  ["a BOM", `\uFEFF${CLEAN}`],
  ["CRLF", CLEAN.replaceAll("\n", "\r\n")],
  ["CR", CLEAN.replaceAll("\n", "\r")],
  ["UTF-16 LE", Buffer.from(`\uFEFF${CLEAN}`, "utf16le")],
  ["UTF-16 BE", Buffer.from(`\uFEFF${CLEAN}`, "utf16le").swap16()],
  ["JSON", JSON.stringify({ $schema: "retention.schema.json", ...document })],
  ["JSON indented with tabs", JSON.stringify(document, null, "\t")],
  ["document markers", `%YAML 1.1\n---\n${CLEAN}...\n`],
  ["quoted numbers", CLEAN.replace(": 1\n", ': "1"\n').replace("100", '"100"')],
  ["other letter case", CLEAN.replace("days", "DAYS").replace("delete", "Delete").replace("true", "Yes")],
  ["single items for lists", CLEAN.replace(/\[(\w+)\]/g, "$1").replace("- where", "where")],
  [
    "anchors and merge keys",
    `x-base: &base { table: other, actions: [delete] }\nx-on: &on { enabled: true, actions: [] }\n${CLEAN.replace(/enabled.*/s, "<<: [*base, *on]")}`,
  ],
])("a file with %s reads like the clean one", (_, content) => {
  expect(load(content).policies).toStrictEqual(EXPECTED);
});

test("a path is located through aliases, merge keys and single items", () => {
  const { locate } = parsePolicyText(
    "x-a: &a\n  table: t\npolicies:\n  p:\n    <<: *a\n    keep:\n      related: r\n      where: x\n    actions: delete",
    "r.yaml",
  );
  const line = (...path) => locate(["policies", "p", ...path]).line;

  expect([line("table"), line("keep", 0, "where"), line("age", 0)]).toEqual([2, 8, 4]);
});

test.each([
  ["", "r.yaml:1: the file is empty."],
  ["# nothing yet\n", "the file is empty."],
  ["- a\n", "the file must be a mapping, not a list."],
  ["policies:\n\tp: 1\n", "r.yaml:2: this line is indented with a tab"],
  ["policies: {}\n---\npolicies: {}\n", "r.yaml:2: a second document starts here"],
  ["```yaml\npolicies: {}\n```\n", "r.yaml:1: this line is a Markdown fence"],
  ['// note\n{ "policies": {} }\n', "a comment starts with #"],
  ["version:\u00a01\npolicies: {}\n", "r.yaml:1: this line has a no-break space"],
  ["policies:\n\u00a0\u00a0p: 1\n", "r.yaml:2: this line has a no-break space"],
  ["policies: &a { p: *a }\n", 'the alias "*a" has no anchor above it'],
  ["policies: { __proto__: {} }\n", '"__proto__"'],
  ["policies: { <<: 1 }\n", "merges mappings only"],
  [fileWith('where: "stoppedAt" is null'), "must be quoted as a whole"],
  [fileWith("where: ! archived\nactions: delete"), 'r.yaml:4: YAML takes "!" for a tag'],
  [fileWith("where: old and data #>> '{a}' = 'b'\nactions: delete"), "r.yaml:4: YAML takes the operator #>"],
  [fileWith("where: >\n  is_read -- why\n  and not starred\nactions: delete"), "would swallow the next"],
  [fileWith("where: is_read -- why\n  and not starred\nactions: delete"), "would swallow the next"],
  [fileWith("where: kind = ‘log’\nactions: delete"), "curly quote"],
])("%j is refused with its cause", (text, cause) => {
  expect(problemsIn(text)).toEqual([expect.stringContaining(cause)]);
});

test.each([
  ["|\n  a -- why\n  and b", "a -- why\nand b"],
  [">\n  a\n  and b -- why", "a and b -- why"],
  [">\n  a <> '--'\n  and b", "a <> '--' and b"],
])("a harmless -- in %j is left alone", (written, where) => {
  expect(policyOf(`where: ${written}\nactions: delete`).where).toBe(where);
});

test.each([
  ["a legacy code page", () => load(Buffer.from(CLEAN, "latin1")), "r.yaml:7: this is not UTF-8"],
  ["UTF-16 without a BOM", () => load(Buffer.from(CLEAN, "utf16le")), "nor UTF-16 with a byte order mark"],
  ["a missing file", () => loadPolicyFile(join(folder, "none.yaml")), "none.yaml: there is no such file"],
  ["a folder", () => loadPolicyFile(folder), "this is a folder"],
  ["a huge file", () => load("#".repeat(1_000_001)), "larger than 1,000,000 bytes"],
  ["deep nesting", () => load(`a: ${"[".repeat(40)}${"]".repeat(40)}`), "32 levels"],
  ["very deep nesting", () => load(`a: ${"[".repeat(20_000)}${"]".repeat(20_000)}`), "32 levels"],
  [
    "aliases that multiply",
    () =>
      load(
        `a0: &a0 x\n${Array.from({ length: 30 }, (_, n) => `a${n + 1}: &a${n + 1} [*a${n}, *a${n}]`).join("\n")}`,
      ),
    "more than 100,000 values",
  ],
  [
    "merges that pile up",
    () =>
      load(
        `x-0: &a0 {}\n${Array.from({ length: 500 }, (_, n) => `x-${n + 1}: &a${n + 1} { k${n}: 1, <<: *a${n} }`).join("\n")}`,
      ),
    "more than 100,000 values",
  ],
  [
    "a long text, repeated",
    () => load(`x-a: &a ${"a".repeat(400_000)}\npolicies: { p: { keep: [*a, *a, *a] } }`),
    "1,000,000 characters",
  ],
  [
    "too many policies",
    () => load(`policies:\n${Array.from({ length: 1001 }, (_, n) => `  p${n}: {}`).join("\n")}`),
    "more than 1,000 policies",
  ],
])("%s is refused", (_, attempt, cause) => {
  expect(problemsOf(attempt)).toEqual([expect.stringContaining(cause)]);
});

test("a flood of problems is cut short", () => {
  const problems = problemsIn(
    `policies:\n${Array.from({ length: 100 }, (_, n) => `  p${n}: { a: 1 }`).join("\n")}`,
  );

  expect([problems.length, problems.at(-1)]).toEqual([101, "and 100 more problems."]);
});

test("a damaged file either parses or is refused with a line, and never crashes the parser", () => {
  const text = readFileSync("examples/synced-reader/retention.yaml", "utf8");
  const insertion = fc.constantFrom("", ...`\n\t :-?[]{},&*!|>'"#%0`, "null", "[]", "{}", "<<: ");

  fc.assert(
    fc.property(fc.nat(text.length), fc.nat(40), insertion, (start, length, inserted) => {
      const problems = problemsIn(text.slice(0, start) + inserted + text.slice(start + length));
      for (const problem of problems) expect(problem).toMatch(/^r\.yaml:\d+\b(?!.*undefined).*[.?]$/);
    }),
    { seed: 1, numRuns: 300 },
  );
});
