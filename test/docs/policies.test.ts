import { readFileSync } from "node:fs";
import { afterAll, beforeAll, beforeEach, expect, test } from "@jest/globals";
import { parsePolicyText } from "../../lib/actions/index.ts";
import { check, plan, run } from "../../lib/index.ts";
import { startAws } from "../../local/aws.ts";
import { exampleFile, idOf } from "../examples/support.ts";
import { createDatabase } from "../support/database.ts";
import { ageMarks } from "../support/undo.ts";
import { blocksIn } from "./pages.ts";

const SCHEMAS = [
  readFileSync("test/docs/schema.sql", "utf8"),
  ...["photo-events", "team-reader", "synced-reader"].map(
    (example) => exampleFile(example, "schema.sql") + exampleFile(example, "data.sql"),
  ),
];

const shown = blocksIn("yaml").filter(({ code }) => /\bactions:/.test(code));
let aws;

beforeAll(async () => {
  aws = await startAws();
  Object.assign(process.env, aws.env);
});

afterAll(() => aws.stop());

beforeEach(() => {
  aws.rekognition.createCollection("site-lobby", [idOf("left"), idOf("here")]);
  aws.s3.createBucket("my-archive");
  Object.assign(aws.s3.createBucket("my-media"), { clock: new Date("2020-01-01") }).put(
    "photos/named",
    "photos/stray",
  );
  aws.s3
    .createBucket("my-uploads", { versioned: true })
    .put("uploads/a", "uploads/a.small", "uploads/b", "exports/1/x", "exports/1/x", "exports/10/x");
});

/** The first schema that the policies fit. */
async function databaseFor(config) {
  const misfits = [];
  for (const schema of SCHEMAS) {
    const database = await createDatabase(schema);
    const { problems } = await check({ config, database: database.url });
    const errors = problems.filter(({ severity }) => severity === "error");
    if (errors.length === 0) return database;
    misfits.push(...errors.map(({ message }) => message));
  }
  throw new Error(`No schema fits:\n${misfits.join("\n")}`);
}

const ids = (table, where = "true") => `select id::text from ${table} where ${where} order by id`;

/** What each recipe promises, by the name of its first policy: queries, and the values that they then give. */
const OUTCOMES = {
  sessions: { [ids("sessions")]: ["endless", "live"] },
  "audit-log": { [ids("audit_log")]: ["old security", "recent"] },
  "archive-notifications": {
    [ids("notifications")]: ["new", "pinned"],
    [ids("notification_archive", "created_at < archived_at")]: ["old"],
  },
  "trash-stale-drafts": {
    [ids("documents", "deleted_at is null")]: ["fresh draft", "published"],
    [ids("revisions")]: ["fresh draft", "published", "stale draft"],
  },
  messages: {
    [ids("messages")]: ["1: 100 days", "1: 20 days", "1: 3 days", "2: 20 days", "2: 3 days", "3: 3 days"],
  },
  "anonymise-customers": {
    "select concat_ws(' ', name, email, phone) from customers order by id": [
      "Former customer customer-1@example.invalid",
      "Active active@example.com 555-0102",
      "Waiting waiting@example.com 555-0103",
    ],
    [ids("orders", "shipping_address is null")]: ["of 1"],
  },
  "closed-tickets": { [ids("tickets")]: ["held", "of a held account", "open"] },
  "closed-workspaces": {
    [ids("workspaces")]: ["invoiced", "open"],
    [ids("attachments")]: ["invoiced", "open"],
  },
  "removed-posts": { [ids("reactions")]: ["to post 2", "to reply 1"] },
  "abandoned-uploads": { [ids("uploads")]: ["confirmed"], [ids("exports", "purged_at is not null")]: ["1"] },
  "departed-visitors": { "select count(*)::int from visitors": [1] },
  "page-views": { "select views::int from daily_views": [2], "select count(*)::int from page_views": [1] },
  "unused-tags": { [ids("tags")]: ["new", "used"] },
  "old-builds": {
    [ids("builds", "branch = 'quiet'")]: ["quiet 1", "quiet 2", "quiet 3", "quiet 60"],
    "select count(*)::int from builds where branch = 'busy'": [51],
  },
};

const counts = ({ policies }) => policies.map(({ name, status, rows }) => ({ name, status, rows }));

const waits = ({ code }) => /\b(orphans|notice|handOff):/.test(code);

async function recipe(name, handlers = () => ({})) {
  const { document: config } = parsePolicyText(shown.find(({ code }) => code.includes(`${name}:`)).code);
  const { url, sql } = await databaseFor(config);
  const left = async (table) => (await sql.unsafe(ids(table)).values()).flat();
  return { sql, left, run: (more = {}) => run({ config, database: url, handlers: handlers(sql), ...more }) };
}

test("each recipe that waits has a test below", () => {
  expect(shown.filter(waits)).toHaveLength(3);
});

test("stray-photos marks first, is then held, and deletes only what no row names", async () => {
  const { sql, run } = await recipe("stray-photos");
  expect((await run()).policies).toMatchObject([{ status: "done", rows: 0 }]);
  await ageMarks(sql, "8 days");
  expect((await run()).policies).toMatchObject([{ status: "held" }]);
  await run({ approve: true });
  expect(aws.s3.buckets.get("my-media").keys()).toEqual(["photos/named"]);
});

test("idle-members tells those who have lapsed, and a month later deletes those who have not come back", async () => {
  const told = [];
  const { sql, run, left } = await recipe("idle-members", () => ({
    "warn-by-mail": ([{ email }]) => told.push(email),
  }));
  await run();
  expect([told.sort(), (await left("members")).length]).toEqual([
    ["lapsed@example.com", "never came@example.com"],
    3,
  ]);
  await sql`insert into logins values ('lapsed', now())`;
  await ageMarks(sql, "31 days");
  await run();
  expect(await left("members")).toEqual(["active", "lapsed"]);
});

test("cancelled-organisations has the handler delete the expired rows", async () => {
  const { run, left } = await recipe("cancelled-organisations", (sql) => ({
    "destroy-organisation": (rows) =>
      sql`delete from organisations where id in ${sql(rows.map(({ id }) => id))}`,
  }));
  await run();
  expect(await left("organisations")).toEqual(["paying"]);
});

test.each(shown.filter((block) => !waits(block)))(
  "the policy at $place does what its plan says, once",
  async ({ place, code }) => {
    const { document: config, policies } = parsePolicyText(code, place);
    const { url, sql } = await databaseFor(config);
    const options = { config, database: url, approve: true, ignoreWindow: true };
    const expected = (rows) =>
      policies.map(({ name, enabled }, index) =>
        enabled ? { name, status: "done", rows: rows(index) } : { name, status: "disabled", rows: 0 },
      );

    const planned = (await plan({ config, database: url })).policies;
    expect(
      planned.filter(
        ({ status, rows }, at) => status !== "disabled" && rows === 0 && !policies[at].onRequest,
      ),
    ).toEqual([]);
    expect(counts(await run(options))).toEqual(expected((index) => planned[index].rows));
    expect(counts(await run(options))).toEqual(expected(() => 0));

    if (!place.startsWith("docs/recipes.md")) return;
    for (const [query, values] of Object.entries(OUTCOMES[policies[0].name])) {
      expect([query, (await sql.unsafe(query).values()).flat()]).toEqual([query, values]);
    }
  },
);

test.each([
  ["abandoned-uploads", () => aws.s3.buckets.get("my-uploads").keys(), ["exports/10/x", "uploads/b"]],
  ["departed-visitors", () => [...aws.rekognition.collections.get("site-lobby")], [idOf("here")]],
])("%s deletes only what expired rows alone name", async (name, remaining, expected) => {
  const { document: config } = parsePolicyText(shown.find(({ code }) => code.includes(`${name}:`)).code);
  const { url } = await databaseFor(config);

  await run({ config, database: url });

  expect(remaining()).toEqual(expected);
});
