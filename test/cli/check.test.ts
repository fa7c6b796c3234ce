import postgres from "postgres";
import { check } from "../../lib/index.ts";
import { MANY_TABLES, TAKES_ALL } from "./many-tables.ts";
import { articlesPolicy, createProject, READER, sessions, sessionsPolicy } from "./project.ts";

const problemsOf = async (cli, ...flags) => (await cli("check", "--json", ...flags)).json.problems;
const messagesOf = async (cli, ...flags) => (await problemsOf(cli, ...flags)).map(({ message }) => message);

/** Runs every remedy as printed, one statement at a time. */
async function mend(sql, problems) {
  for (const statement of problems.flatMap(({ remedy }) => remedy.split("\n"))) await sql.unsafe(statement);
}

test("a file that fits has nothing to say, and check writes nothing", async () => {
  const { cli, count } = await createProject(READER + sessions(1, 1), articlesPolicy() + sessionsPolicy());
  expect(await cli("check")).toMatchObject({ code: 0, stdout: "2 policies fit the database.\n", stderr: "" });
  expect(await count("pg_namespace where nspname = 'retention'")).toBe(0);
});

test("every error comes at once, with its line and a suggestion", async () => {
  const { cli } = await createProject(
    READER + sessions(1, 1),
    `
  one:
    table: articles
    where: feed_id = = 1
    age: craeted_at
    expire: { after: 1 day }
    actions: [delete]
  two: { table: sesions, where: "true", actions: [delete] }
  three: { table: feeds, expire: { at: owner }, actions: [delete] }`,
  );
  const { code, stdout, stderr } = await cli("check");
  expect({ code, stdout }).toEqual({ code: 2, stdout: "4 errors, 0 warnings.\n" });
  expect(stderr.trim().split("\n\n")).toEqual([
    expect.stringMatching(/retention\.yaml:4 one: the SQL does not compile/),
    expect.stringMatching(/retention\.yaml:5 one: .*Did you mean "created_at"\?/),
    expect.stringMatching(/retention\.yaml:8 two: .*Did you mean "sessions"\?/),
    expect.stringMatching(/retention\.yaml:9 three: column "owner" is text/),
  ]);
  expect(await problemsOf(cli, "--policy", "two")).toHaveLength(1);
});

test.each([false, true])(
  "the GRANTs that it prints are enough for a run (migrated: %s)",
  async (migrated) => {
    const project = await createProject(READER, articlesPolicy("undo: 1 day"));
    if (migrated) await project.cli("migrate");
    const cli = await project.asRole("grant select on feeds to ROLE");
    const { code, json } = await cli("check", "--json");
    expect(code).toBe(2);

    await mend(project.sql, json.problems);
    expect(await problemsOf(cli)).toEqual([]);
    expect(await cli("run", "--json")).toMatchObject({ code: 0, json: { policies: [{ rows: 18 }] } });
  },
);

test("missing indexes are warnings, which the printed statements mend", async () => {
  const { cli, sql } = await createProject(
    `create schema "My App";
     create table "My App"."order" (id int primary key, "shopId" int, "placedAt" date, receipt text);
     create table lines (id int primary key, order_id int references "My App"."order" on delete cascade);
     create table notes (line_id int references lines on delete set null);
     create table holds (order_id int references "My App"."order")`,
    `
  orders:
    table: My App.order
    age: placedAt
    groupBy: shopId
    expire: { after: 1 year }
    keep: [{ related: holds }]
    actions: [{ deleteObjects: { bucket: receipts, key: receipt } }, delete]`,
  );
  const { code, json } = await cli("check", "--json");
  expect(code).toBe(0);
  expect(
    json.problems.map(({ remedy }) => remedy.replace("CREATE INDEX CONCURRENTLY ON ", "")).sort(),
  ).toEqual([
    '"My App"."order" ("shopId", "placedAt");',
    '"My App"."order" (receipt);',
    "public.holds (order_id);",
    "public.lines (order_id);",
    "public.notes (line_id);",
  ]);
  await mend(sql, json.problems);
  expect(await problemsOf(cli)).toEqual([]);
});

test("a partitioned table is indexed one partition at a time", async () => {
  const { cli, sql, count } = await createProject(
    `create table sessions (id int, expires_at timestamptz) partition by hash (id);
     create table even partition of sessions for values with (modulus 2, remainder 0);
     create table odd partition of sessions for values with (modulus 2, remainder 1);
     create index on even (expires_at)`,
    sessionsPolicy(),
  );
  const problems = await problemsOf(cli);
  expect(problems.map(({ remedy }) => remedy)).toEqual([
    "CREATE INDEX CONCURRENTLY ON public.odd (expires_at);\nCREATE INDEX ON public.sessions (expires_at);",
  ]);
  await mend(sql, problems);
  expect(await problemsOf(cli)).toEqual([]);
  expect(await count("pg_indexes where tablename in ('even', 'odd')")).toBe(2);
});

test("a protection that no lock can hold is pointed out", async () => {
  const { cli } = await createProject(
    `${sessions(1, 1)} create table pins (session_id int primary key)`,
    sessionsPolicy(`where: id not in (select session_id from pins)
    keep:
      - where: "'select' = 'no subquery'"
      - where: exists (select from pins)
      - { related: pins, join: { session_id: id } }`),
  );
  expect(await problemsOf(cli)).toMatchObject([
    { severity: "warning", line: 6, message: expect.stringContaining("subquery") },
    { severity: "warning", line: 9, message: expect.stringContaining("subquery") },
    { severity: "warning", line: 10, message: expect.stringContaining("no foreign key") },
  ]);
});

test("delete triggers are named, also below a cascade, and other triggers are not", async () => {
  const { cli } = await createProject(
    `${READER}
     create function noop() returns trigger language plpgsql as $$ begin return null; end $$;
     create trigger recount after delete on views for each row execute function noop();
     create trigger touch after update on articles for each row execute function noop();
     create trigger unreached after delete on citations for each row execute function noop();
     create trigger off after delete on articles for each row execute function noop();
     alter table articles disable trigger off`,
    articlesPolicy(),
  );
  expect(await messagesOf(cli)).toEqual([
    expect.stringContaining('trigger "recount" fires on a delete from views'),
  ]);
});

test("a policy that can delete what another keeps is refused, until it keeps those rows too", async () => {
  const { cli, write } = await createProject(`
    create table feeds (id int primary key, gone boolean);
    create table articles (feed_id int references feeds on delete cascade, read boolean, starred boolean);
    create index on articles (feed_id)`);
  const policies = (sameTable, parent) => `
  read: { table: articles, where: read, keep: [{ where: starred }], actions: [delete] }
  unread: { table: articles, where: not read, ${sameTable} actions: [delete] }
  feeds: { table: feeds, where: gone, ${parent} actions: [delete] }`;

  write(policies("", ""));
  expect(await problemsOf(cli)).toMatchObject([
    { policy: "unread", message: expect.stringContaining('rows of "articles" that policy "read" keeps') },
    { policy: "feeds", message: expect.stringMatching(/"articles" that policy "read" keeps/) },
  ]);
  expect(await problemsOf(cli, "--policy", "feeds")).toHaveLength(1);

  write(policies("keep: [{ where: starred }],", "keep: [{ related: articles, where: starred }],"));
  expect(await problemsOf(cli)).toEqual([]);
});

test.each([
  [1_700_000_000, "seconds", []],
  [1_700_000_000_000, "milliseconds", []],
  [1_700_000_000, "milliseconds", [expect.stringMatching(/look like seconds.*never expire/)]],
  [1_700_000_000_000, "seconds", [expect.stringMatching(/look like milliseconds.*never expire/)]],
  [0, "seconds", []],
])("an epoch of %d read as %s", async (value, unit, expected) => {
  const { cli } = await createProject(
    `create table tokens (ends bigint unique); insert into tokens values (${value}), (null)`,
    `\n  tokens: { table: tokens, expire: { at: { column: ends, unit: ${unit} } }, actions: [delete] }`,
  );
  expect(await messagesOf(cli)).toEqual(expected);
});

test("lookups that would fail today are warnings", async () => {
  const { cli } = await createProject(
    `${sessions(2, 0)} create table settings (days text); insert into settings values ('0')`,
    `
  sessions:
    table: sessions
    age: expires_at
    enabled: { query: select true }
    expire: { after: { query: select days from settings, unit: days } }
    pace: { batchSize: { query: select id from sessions } }
    actions: [delete]`,
  );
  expect(await problemsOf(cli)).toMatchObject([
    { severity: "warning", line: 6, message: expect.stringMatching(/expire\.after: .*"0"/) },
    { severity: "warning", line: 7, message: expect.stringContaining("more than one row") },
  ]);
});

test("a schema of 150 tables gives a page, whether one policy or many reach them", async () => {
  const triggers = Array.from(
    { length: 40 },
    (_, n) => `create trigger audit after delete on t${n} execute function noop()`,
  );
  const { cli, write, sql, asRole } = await createProject(
    `${MANY_TABLES}; create function noop() returns trigger language plpgsql as $$ begin return null; end $$; ${triggers.join(";")}`,
    TAKES_ALL,
  );
  const stranger = await asRole("");
  const errors = (await problemsOf(stranger)).filter(({ severity }) => severity === "error");
  expect(errors.length).toBeLessThan(6);
  await mend(sql, errors);
  expect((await stranger("check")).stdout).toMatch(
    /149 indexes are missing[\s\S]*40 triggers[\s\S]*with 2 warnings/,
  );

  write(Array.from({ length: 12 }, (_, n) => TAKES_ALL.replaceAll("t0", `t${n + 1}`)).join(""));
  const problems = await problemsOf(cli);
  expect(problems.map(({ policy, subjects }) => [policy, subjects.length])).toEqual(
    expect.arrayContaining([[undefined, 39]]),
  );
  expect(new Set(problems.flatMap(({ remedy }) => remedy?.split("\n") ?? [])).size).toBe(145);
  expect((await cli("check")).stdout.split("\n").length).toBeLessThan(60);
});

test("many partitions give one warning, for as many statements as a few", async () => {
  async function checked(partitions) {
    const each = Array.from(
      { length: partitions },
      (_, n) => `create table s${n} partition of sessions for values in (${n})`,
    );
    const { url, config } = await createProject(
      `create table sessions (id int, expires_at timestamptz) partition by list (id); ${each.join(";")}`,
      sessionsPolicy(),
    );
    let statements = 0;
    const database = postgres(url, { max: 1, debug: () => statements++ });
    const { problems } = await check({ config, database }).finally(() => database.end());
    return { statements, remedies: problems.map(({ remedy }) => remedy.split("\n").length) };
  }
  const few = await checked(2);
  expect(few.statements).toBeGreaterThan(0);
  expect(await checked(60)).toEqual({ statements: few.statements, remedies: [61] });
});

test("a warning about tables is told once, and belongs to no policy", async () => {
  const { cli } = await createProject(
    sessions(1, 1),
    `${sessionsPolicy()}${sessionsPolicy().replace("sessions:", "again:")}
tables: { sessions: { keep: [{ where: id in (select 1) }] } }`,
  );
  expect((await problemsOf(cli)).map(({ policy, line }) => [policy, line])).toEqual([[undefined, 12]]);
});
