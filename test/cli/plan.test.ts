import { plan, planMarkdown } from "../../lib/index.ts";
import { MANY_TABLES, TAKES_ALL } from "./many-tables.ts";
import { articlesPolicy, createProject, invoke, READER, sessions, sessionsPolicy } from "./project.ts";

test("plan says what would go, what stays and why, as a role that may only read", async () => {
  const project = await createProject(READER, articlesPolicy("undo: 7 days"));
  const reader = await project.asRole(`
    grant select on all tables in schema public to ROLE;
    alter role ROLE set default_transaction_read_only = on`);
  const { code, stdout, stderr } = await reader("plan");

  expect({ code, stderr }).toEqual({ code: 0, stderr: "" });
  expect(stdout).toContain("articles: 18 rows to delete");
  expect(stdout).toMatch(/rule +Delete rows of articles where created_at is older than 30 days, except/);
  expect(stdout).toMatch(/expired +19 of 40 rows in articles \(47\.5%\)/);
  expect(stdout).toMatch(/kept +1 row with a match in stars/);
  expect(stdout).toMatch(/blocked +1 row still referenced from citations, by citations_article_id_fkey/);
  expect(stdout).toMatch(/18 rows of views deleted/);
  expect(stdout).toMatch(/oldest +2001-02-04 04:05 UTC, \d+ years overdue/);
  expect(stdout).toMatch(/undo +for 7 days/);
  expect(stdout).toContain(`pg-retention run --config ${project.config}`);
  expect(await project.count("articles")).toBe(40);
  expect(await project.count("pg_namespace where nspname = 'retention'")).toBe(0);
});

test("plan --json and run --json agree", async () => {
  const { cli } = await createProject(READER, articlesPolicy());
  const policies = [{ name: "articles", status: "done", rows: 18, blocked: 1, failed: 0 }];
  expect(await cli("plan", "--json")).toMatchObject({ code: 0, stderr: "", json: { runId: null, policies } });
  expect(await cli("run", "--json")).toMatchObject({
    code: 0,
    json: { runId: expect.any(String), policies },
  });
});

test("the command that a scoped plan prints is as scoped", async () => {
  const { cli } = await createProject(READER, articlesPolicy());
  const { stdout } = await cli("plan", "--policy", "articles", "--tenant", "ann");
  expect(stdout).toContain("articles: 9 rows to delete");
  expect(stdout).toContain("pg-retention run --policy articles --tenant ann --config");
});

test("policies that share a table are said to be counted alone", async () => {
  const { cli } = await createProject(
    sessions(5, 5),
    sessionsPolicy() + sessionsPolicy().replace("sessions:", "again:"),
  );
  expect((await cli("plan")).stdout).toContain("Each policy is counted alone");
  expect((await cli("plan", "--policy", "again")).stdout).not.toContain("counted alone");
});

test("what lies outside the database is counted, with no call to AWS", async () => {
  const { cli } = await createProject(
    `${sessions(5, 5)} alter table sessions add recording text; update sessions set recording = 'r/' || id where id < 4`,
    sessionsPolicy().replace(
      "[delete]",
      "[{ deleteObjects: { bucket: recordings, key: recording } }, delete]",
    ),
  );
  expect((await cli("plan")).stdout).toMatch(/outside +3 objects deleted for good/);
});

test("the guard is shown, and does not fail the plan", async () => {
  const { cli } = await createProject(sessions(88, 12), sessionsPolicy("guard: { maxShare: 50% }"));
  const { code, stdout } = await cli("plan");
  expect(code).toBe(0);
  expect(stdout).toContain("88 rows to delete, but the guard would hold them");
  expect(stdout).toContain("88 of 100 rows match (88%), and the guard allows 50");
});

test("--sql prints the statements", async () => {
  const { cli } = await createProject(sessions(5, 5), sessionsPolicy());
  expect((await cli("plan")).stdout).not.toMatch(/delete from/i);
  expect((await cli("plan", "--sql")).stdout).toMatch(/delete from .*"sessions"/i);
});

test("--sql prints a sweep that checks its cascade afterwards, and locks no row first", async () => {
  const { cli } = await createProject(
    `${sessions(5, 5)}; create table pins (session int references sessions on delete cascade); analyze`,
    sessionsPolicy("keep: [{ related: pins }]"),
  );
  const { stdout } = await cli("plan", "--sql");
  expect(stdout).toMatch(/rolled back unless[\s\S]*delete from[\s\S]*for share skip locked/);
  expect(stdout).not.toContain("for update");
});

test("a disabled policy can be previewed without switching it on", async () => {
  const { cli } = await createProject(sessions(5, 5), sessionsPolicy("enabled: false"));
  expect((await cli("plan")).stdout).toMatch(/sessions: disabled[\s\S]*plan --include-disabled/);
  expect((await cli("plan", "--include-disabled")).stdout).toMatch(
    /5 rows to delete[\s\S]*set enabled: true/,
  );
});

test("a policy that does not fit is refused, and the others are still planned", async () => {
  const { cli } = await createProject(sessions(5, 5), sessionsPolicy() + articlesPolicy());
  const { code, stdout, stderr } = await cli("plan");
  expect(code).toBe(2);
  expect(stdout).toContain("sessions: 5 rows to delete");
  expect(stderr).toMatch(/articles: refused[\s\S]*retention\.yaml:8/);
});

test("control characters in a row's key never reach the terminal", async () => {
  const { cliWith } = await createProject(
    `create table sessions (id text primary key, expires_at timestamptz);
     insert into sessions values (E'\\x1b[2J\\u009b\\r', '2001-01-01')`,
    sessionsPolicy(),
  );
  const { stdout } = await cliWith({ tty: true, env: { NO_COLOR: "1" } })("plan");
  expect(stdout).toContain("\\u009b");
  expect(stdout.replaceAll("\r\x1b[K", "").replaceAll("\n", "")).not.toMatch(/\p{Cc}/u);
});

test("--sql folds no statement on a terminal, which would change a string or end a comment", async () => {
  const condition = `id::text <> '${"a long string ".repeat(8)}'`;
  const { cliWith } = await createProject(sessions(5, 5), sessionsPolicy(`where: ${condition}`));
  expect((await cliWith({ tty: true })("plan", "--sql")).stdout).toContain(condition);
});

test("--include-disabled is refused with --function, before anything is called", async () => {
  expect(await invoke(["plan", "--include-disabled", "--function", "producer"])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("--include-disabled"),
  });
});

test("a family is a tree, in which a table that hangs on by two keys names each", async () => {
  const { cli } = await createProject(
    `create table users (id int primary key);
     create table posts (id int primary key, author int references users);
     create table likes (post int references posts, fan int references users);
     create table files (id int primary key, post int references posts);
     create table thumbs (file int references files);
     insert into users values (1), (2); insert into posts values (1, 1); insert into files values (1, 1), (2, 1);
     insert into thumbs values (1), (1), (2); insert into likes values (1, null), (1, null), (null, 1)`,
    "\n  users: { table: users, where: id = 1, actions: [{ delete: { with: all } }] }",
  );
  expect((await cli("plan")).stdout).toContain(`
  also       1 row of posts deleted
             ├ 2 rows of files deleted
             │ └ 3 rows of thumbs deleted
             └ 2 rows of likes deleted, by likes_post_fkey
             1 row of likes deleted, by likes_fan_fkey
`);
});

test("a family of 150 tables is a page that shows the largest branches, and the total", async () => {
  const { cli } = await createProject(
    `${MANY_TABLES}; insert into t149 select n, 1 from generate_series(2, 500) n`,
    TAKES_ALL,
  );
  const { stdout } = await cli("plan");

  expect(stdout.split("\n").length).toBeLessThan(40);
  expect(stdout).toMatch(
    /also +1 row of t2 deleted.*\n +├ 1 row of t9 deleted.*\n +│ . 1 row of t37 .*\n.* 500 rows of t149/,
  );
  expect(stdout).toMatch(/1 row of t\d+ deleted, and \d+ more below/);
  expect(stdout).toContain("in all, 648 rows of 149 tables");
});

test("--markdown is a comment in which what needs a look comes first, and values stay text", async () => {
  const { cli, config, url } = await createProject(
    `${READER} create table sessions (id text primary key, team text, expires_at timestamptz);
     insert into sessions values ('ann@example.com', '@ops <b>|', '2001-01-01'), ('b', '@ops <b>|', '2002-01-01')`,
    `${articlesPolicy()}${sessionsPolicy("groupBy: team\n    guard: { maxRows: 1, per: group }")}
  broken: { table: nowhere, where: "true", actions: [delete] }`,
  );
  const { code, stdout, stderr } = await cli("plan", "--markdown");

  expect({ code, stderr }).toEqual({ code: 2, stderr: expect.stringContaining('no table "nowhere"') });
  expect(stdout).toMatch(
    /`sessions` \| \*\*held by the guard.*\n\| `broken` \| \*\*refused.*\n\| `articles` \| would run \| 18 \| 18 \| 1 \| off/,
  );
  expect(stdout).toContain("group (not shown): 2 of 2 rows match");
  expect(stdout).not.toContain("ops");
  expect(stdout).toContain("```text\n18 rows of views deleted\n```");
  expect(stdout).not.toContain("ann@");

  const report = await plan({ config, database: url });
  expect(planMarkdown(report)).toBe(stdout);
  const crowded = planMarkdown({ ...report, policies: Array(1000).fill(report.policies[0]) });
  expect(crowded.length).toBeLessThan(65_536);
  expect(crowded).toMatch(/no room here for the details of \d+ more policies/);
});
