import { writeFileSync } from "node:fs";
import { expect, test } from "@jest/globals";
import { parsePolicyObject } from "../../lib/actions/index.ts";
import { coverage, coverageMarkdown } from "../../lib/index.ts";
import { fingerprintOf, formerFingerprintOf, isSamePolicy } from "../../lib/policy/fingerprint.ts";
import { MANY_TABLES, TAKES_ALL } from "./many-tables.ts";
import { createProject, printed, sessions, sessionsPolicy } from "./project.ts";

const SHOP = `
  create extension pg_stat_statements;
  create table orders (id int primary key, placed date, note text);
  create table lines (id int primary key, order_id int references orders on delete cascade);
  create table refunds (line_id int references lines);
  create table comments (owner_id int, owner_type text);
  create table reviews (order_id int references orders on delete set null);
  create table countries (code text);
  create table drafts (old boolean);
  create table bundled (id int);
  alter extension pg_stat_statements add table bundled;
  create schema logs;
  create table logs.events (day date, body text) partition by range (day);
  create table logs.events_2001 partition of logs.events for values from ('2001-01-01') to ('2002-01-01');
  insert into logs.events select '2001-06-01', md5(n::text) from generate_series(1, 3000) n;
  analyze logs.events`;

const SHOP_FILE = `
  orders:
    description: Orders past the warranty
    owner: Sales
    table: orders
    age: placed
    expire: { after: 2 years }
    keep: [{ where: note = 'disputed', reason: Litigation }]
    undo: 7 days
    actions: [{ delete: { with: all } }]
  drafts: { table: drafts, where: old, enabled: false, actions: [delete] }
  one-year: { table: logs.events_2001, where: "true", actions: [delete] }
tables:
  countries: { exempt: Reference data }
  comments:
    belongsTo: [{ table: orders, join: { owner_id: id }, where: "owner_type = 'Order'" }]
  refunds:
    keep: [{ where: line_id > 0, reason: Tax law }]`;

const statuses = ({ tables }) => Object.fromEntries(tables.map(({ table, status }) => [table, status]));
const tableIn = ({ tables }, name) => tables.find(({ table }) => table === name);

test("every table but ours and an extension's has a status, largest first, also for a role that may read nothing", async () => {
  const { cli, asRole } = await createProject(SHOP, SHOP_FILE);
  await cli("migrate");
  const { code, json } = await cli("coverage", "--json");

  expect(code).toBe(0);
  expect(statuses(json)).toEqual({
    "logs.events": "undecided",
    "public.orders": "covered",
    "public.lines": "family",
    "public.refunds": "family",
    "public.comments": "family",
    "public.reviews": "undecided",
    "public.countries": "exempt",
    "public.drafts": "undecided",
  });
  expect(json.tables[0]).toMatchObject({
    table: "logs.events",
    rows: 3000,
    policies: [],
    otherPolicies: [{ name: "one-year", because: "one-part" }],
  });
  expect(tableIn(json, "public.drafts").otherPolicies).toEqual([{ name: "drafts", because: "disabled" }]);
  expect(tableIn(json, "public.refunds")).toMatchObject({
    keep: [{ rule: "rows where line_id > 0", reason: "Tax law" }],
    policies: [
      {
        name: "orders",
        description: "Orders past the warranty",
        owner: "Sales",
        undo: "7 days",
        table: "public.orders",
        goesWith: ["public.lines"],
        rule: expect.stringMatching(/placed is older than 2 years, except .*\(Litigation\)/),
      },
    ],
  });

  const stranger = await asRole("");
  expect(statuses((await stranger("coverage", "--json")).json)).toEqual(statuses(json));
});

test("the page, the schedule and the library tell the same", async () => {
  const { cli, config, url, count } = await createProject(SHOP, SHOP_FILE);
  const { stdout } = await cli("coverage");
  expect(stdout).toMatch(/refunds +\d+ kB +family +with orders\n/);
  expect(stdout).toMatch(/drafts +\d+ kB +undecided +drafts is disabled/);
  expect(stdout).toMatch(/purpose +Orders past the warranty\n +owner +Sales/);
  expect(stdout).toContain("8 tables: 1 covered, 3 family, 1 exempt, 3 undecided.");

  const schedule = (await cli("coverage", "--markdown")).stdout;
  expect(schedule).toContain("- **Owner:** Sales");
  expect(schedule).toMatch(/\| `countries` \|.*\| Reference data \|/);
  expect(schedule).toContain("| `refunds` | rows where line_id &gt; 0 | Tax law |");
  expect(schedule).toMatch(/```mermaid[^`]*t1 --> (t\d)\["lines"\]\n +\1 --> t\d\["refunds"\]/);

  const undated = (text) => text.replace(/on \S+ \S+ UTC/, "");
  expect(undated(coverageMarkdown(await coverage({ config, database: url })))).toBe(undated(schedule));
  expect(await count("pg_namespace where nspname = 'retention'")).toBe(0);
});

test("--exit-code fails until every table is decided", async () => {
  const { cli, write } = await createProject(
    `${sessions(1, 1)} create table added (id int)`,
    sessionsPolicy(),
  );
  expect((await cli("coverage")).code).toBe(0);
  expect(await cli("coverage", "--exit-code")).toMatchObject({
    code: 1,
    stdout: expect.stringContaining("added: { exempt: REASON }"),
  });
  write(`${sessionsPolicy()}\ntables: { added: { exempt: Counters } }`);
  expect((await cli("coverage", "--exit-code", "--markdown")).code).toBe(0);
  expect((await cli("coverage", "--policy", "sessions")).code).toBe(2);
  expect((await cli("coverage", "--markdown", "--json")).code).toBe(2);
});

test("a policy covers only the rows that it acts on", async () => {
  const { cli } = await createProject(
    `create table users (id int primary key, gone boolean);
     create table posts (user_id int references users);
     create table orders (user_id int references users, address text);
     create table tokens (old boolean)`,
    `
  leavers:
    table: users
    where: gone
    actions: [{ delete: {}, related: posts }, { set: { address: null }, related: orders }]
  erase: { table: users, onRequest: true, actions: [{ delete: { with: all } }] }
  tokens: { table: tokens, where: old, actions: [{ delete: {}, if: false }] }`,
  );
  const { json } = await cli("coverage", "--json");
  const told = json.tables.map(({ table, status, otherPolicies }) => [
    table,
    status,
    otherPolicies.map(({ because }) => because).join(),
  ]);
  expect((await cli("coverage", "--markdown")).stdout).toMatch(/## Erasure on request\n[^#]+### erase\n/);
  expect(told.sort()).toEqual([
    ["public.orders", "undecided", "changes-only"],
    ["public.posts", "family", ""],
    ["public.tokens", "undecided", "disabled"],
    ["public.users", "undecided", "related-only,on-request"],
  ]);
});

test("a policy or an exemption that does not fit counts for nothing, and only the policy stops", async () => {
  const { cli } = await createProject(
    `${SHOP}; ${sessions(2, 1)}`,
    `${sessionsPolicy()}
  drafts: { table: drafts, where: olde, actions: [delete] }
tables:
  contries: { exempt: Reference data }
  logs.events_2001: { exempt: Old }`,
  );
  const { code, json, stderr } = await cli("coverage", "--json");
  expect(code).toBe(2);
  expect(tableIn(json, "public.drafts")).toMatchObject({
    status: "undecided",
    otherPolicies: [{ because: "refused" }],
  });
  expect(stderr).toMatch(/yaml:9: tables.contries: there is no table "contries". Did you mean "countries"/);
  expect(stderr).toMatch(/yaml:10: .* a part of "logs.events"/);
  expect((await cli("coverage", "--markdown")).stdout).toMatch(/## Errors[\s\S]*contries/);
  expect((await cli("check", "--policy", "sessions")).stdout).toContain("2 errors");
  expect(await cli("run", "--policy", "sessions", "--json")).toMatchObject({
    code: 0,
    json: { policies: [{ rows: 2 }] },
  });
});

test.each([undefined, { pins: { keep: [{ where: "true" }] } }])(
  "notes change no fingerprint, beside tables: %j",
  (tables) => {
    const policy = { table: "t", where: "old", actions: ["delete"] };
    const plain = parsePolicyObject({ tables, policies: { p: policy } });
    const noted = parsePolicyObject({
      tables: { a: { exempt: "Reference data" }, pins: { exempt: "Few", ...tables?.pins } },
      policies: { p: { description: "Why", ...policy, owner: "Who" } },
    });
    const changed = parsePolicyObject({
      tables: { a: { exempt: "x", keep: [{ where: "y" }] } },
      policies: { p: policy },
    });

    expect(fingerprintOf(noted, noted.policies[0])).toBe(fingerprintOf(plain, plain.policies[0]));
    expect(fingerprintOf(changed, changed.policies[0])).not.toBe(fingerprintOf(plain, plain.policies[0]));
    expect(isSamePolicy(formerFingerprintOf(plain.policies[0]), noted, noted.policies[0])).toBe(!tables);
  },
);

test("a held run can still be approved after notes are added", async () => {
  const guarded = sessionsPolicy("guard: { maxRows: 1 }");
  const { cli, write, count } = await createProject(`${sessions(5, 1)} create table other ()`, guarded);
  const held = await cli("run");
  write(`${guarded}\n    owner: Platform\ntables: { other: { exempt: Empty } }`);
  expect((await cli(...printed(held.stdout, "approve"))).code).toBe(0);
  expect(await count("sessions")).toBe(1);
});

test("names and notes stay text in the schedule and in its diagram", async () => {
  const odd = 'a|b`c"<i>*d*\\|';
  const quoted = `"${odd.replace('"', '""')}"`;
  const { cli, config } = await createProject(`
    create table ${quoted} (id int primary key);
    create table "x""] --> y[""\n\`\`\`" (id int references ${quoted} on delete cascade)`);
  const policy = { table: odd, where: "id < 3", description: "<script>\n# [a](b) _c_", actions: ["delete"] };
  writeFileSync(config, JSON.stringify({ policies: { p: policy } }));
  const { stdout } = await cli("coverage", "--markdown");

  expect(stdout).toContain('| a\\|b\\`c"&lt;i&gt;\\*d\\*\\\\\\| |');
  expect(stdout).toContain("- **Purpose:** &lt;script&gt; \\# \\[a\\](b) \\_c\\_\n");
  expect(stdout.split(/^```.*\n/m)[1].split("\n")).toEqual([
    "flowchart LR",
    expect.stringMatching(/^ {2}t1\["[\w#; ]+"\]$/),
    expect.stringMatching(/^ {2}t1 --> t2\["[\w#; ]+"\]$/),
    "",
  ]);
});

test("a family of 150 tables with a cycle is a small diagram, and every table is listed", async () => {
  const { cli } = await createProject(`${MANY_TABLES}; alter table t1 add back int references t5`, TAKES_ALL);
  const { stdout } = await cli("coverage", "--markdown");
  const diagram = stdout.split(/^```.*\n/m)[1];
  const more = [...diagram.matchAll(/and (\d+) more/g)].reduce((total, [, n]) => total + Number(n), 0);

  expect(diagram.match(/-->/g).length).toBeLessThan(20);
  expect(diagram.match(/(?<=["|>])t\d+/g).length + more).toBe(150);
  expect(stdout.match(/^\| `t\d+` \|/gm)).toHaveLength(150);
});
