import { plan } from "../../lib/index.ts";
import { ANONYMISE, SHOP } from "../erasure/support.ts";
import { releasedDatabase } from "../release/database.ts";
import { articlesPolicy, createProject, printed, READER, sessions, sessionsPolicy } from "./project.ts";

const rowOf = async (cli, key, ...flags) =>
  (await cli("plan", "--json", "--key", key, ...flags)).json.policies[0].row;

test("a row is due, kept, blocked, not expired or missing, each with its cause", async () => {
  const project = await createProject(
    READER,
    articlesPolicy().replace("stars }", "stars, reason: Readers asked }"),
  );
  const cli = await project.asRole("grant select on all tables in schema public to ROLE");
  const page = async (key) => (await cli("plan", "--key", key)).stdout;

  expect(await page("1")).toMatch(
    /id = 1 of articles is expired, and would be deleted\n.*\n +expired +2001-03-06 04:05 UTC\n +also +1 row of views deleted\n\nNothing was changed.\n$/,
  );
  expect(await page("20")).toMatch(/but kept[\s\S]*kept +among rows with a match in stars \(Readers asked\)/);
  expect(await page("19")).toMatch(
    /but blocked[\s\S]*referenced from citations, by citations_article_id_fkey/,
  );
  expect(await page("99")).toContain("id = 99 of articles is not in the table");

  const young = await rowOf(cli, "21");
  expect(young).toMatchObject({
    verdict: "not-expired",
    expired: false,
    family: [{ table: "views", rows: 1 }],
  });
  const around = (ms) => new Date(Date.parse(young.expiresAt) + ms).toISOString();
  expect((await rowOf(cli, "21", "--at", around(-1))).verdict).toBe("not-expired");
  expect((await rowOf(cli, "21", "--at", around(2))).verdict).toBe("due");
});

test("the rows that are said to be due are those that a run takes", async () => {
  const { url, sql, config, cli } = await createProject(
    `create table notes (id int primary key, box int, parent int references notes, at date, state text);
     insert into notes values
       (1, 1, null, '2001-01-01', 'x'), (2, 2, 1, '2001-01-01', 'x'),
       (3, 1, null, '2001-01-01', 'x'), (4, 1, 3, now(), 'x'),
       (5, 2, null, '2001-01-02', 'x'), (6, 1, null, '2001-01-01', 'open'), (7, 1, null, null, 'x'),
       (8, 3, null, '2001-01-01', 'x'), (9, 1, null, '2001-01-01', 'held'), (10, 1, null, '2001-01-01', null)`,
    `
  notes:
    table: notes
    where: state <> 'open'
    age: at
    groupBy: box
    enabled: { query: select notes.box < 3 }
    expire: { after: 1 year }
    keep: [{ newest: 1 }]
    actions: [delete]
tables:
  notes: { keep: [{ where: state = 'held', reason: Legal hold }] }`,
  );
  const rows = [];
  for (let key = 1; key <= 10; key++) rows.push((await plan({ config, database: url, key })).policies[0].row);

  expect(rows.map(({ verdict }) => verdict).join(" ")).toBe(
    "due due blocked not-expired kept not-matched not-expired switched-off kept not-matched",
  );
  expect([rows[4].keptBy, rows[8].keptBy]).toEqual([
    ["the newest 1"],
    ["rows where state = 'held' (Legal hold)"],
  ]);
  expect((await cli("plan", "--key", "7")).stdout).toContain("never, while it has no date");
  await cli("run");
  expect((await sql`select id from notes order by id`).map(({ id }) => id)).toEqual([
    3, 4, 5, 6, 7, 8, 9, 10,
  ]);
});

test("a row in an undo record names its run, also where it went with another, until the printed command restores it", async () => {
  const { cli } = await createProject(
    `create table carts (shop int, id text, old boolean, primary key (shop, id));
     create table items (id int primary key, shop int, cart text, foreign key (shop, cart) references carts on delete cascade);
     insert into carts values (1, 'a', true), (1, 'b', true); insert into items values (7, 1, 'a')`,
    `
  carts: { table: carts, where: old, undo: 1 day, actions: [delete] }
  items: { table: items, where: "false", actions: [delete] }`,
  );
  const { runId } = (await cli("run", "--json")).json;
  const taken = {
    verdict: "not-found",
    takenBy: [{ runId, policy: "carts", change: "delete", key: '["1","a"]' }],
  };

  expect(await rowOf(cli, '[1, "a"]', "--policy", "carts")).toMatchObject(taken);
  expect(await rowOf(cli, "07", "--policy", "items")).toMatchObject(taken);
  expect((await rowOf(cli, "8", "--policy", "items")).takenBy).toEqual([]);

  const { stdout } = await cli("plan", "--policy", "items", "--key", "7");
  expect((await cli(...printed(stdout, "restore").map((word) => word.replaceAll("'", "")))).code).toBe(0);
  expect(await rowOf(cli, "7", "--policy", "items")).toMatchObject({ verdict: "not-matched", takenBy: [] });
});

test("the undo records of the first release are read without migrating them", async () => {
  const { sql, options } = await releasedDatabase();
  const [saved] = await sql`select run_id, policy, root::json ->> 0 as key
    from retention.undo_rows join retention.undo_changes on id = change_id where change ->> 'root' = 'true' limit 1`;
  const { policies } = await plan({ ...options, policies: [saved.policy], key: saved.key });

  expect(policies[0].row.takenBy).toMatchObject([{ runId: saved.run_id }]);
  expect(await sql`select from retention.migrations`).toHaveLength(1);
});

test("for an erasure it shows what would go, change, stay or hold it, and asks for nothing", async () => {
  const { cli, count } = await createProject(
    `${SHOP} update users set on_hold = true where id = 2`,
    ` { erase: ${JSON.stringify(ANONYMISE)} }`,
  );
  const { code, stdout } = await cli("plan", "--key", "1");

  expect(code).toBe(0);
  expect(stdout).toContain("erase: id = 1 of users would be erased on request");
  expect(stdout).toMatch(/comments +deleted +2 .*\n.*orders +changed +1 .*\n.*posts +deleted +2 /);
  expect(stdout).toMatch(/retained +1 row of invoices: Tax law/);
  expect((await cli("plan", "--key", "2")).stdout).toMatch(/would be held[\s\S]*on_hold \(Litigation\)/);
  expect(await count("posts")).toBe(4);
  expect(await count("pg_namespace where nspname = 'retention'")).toBe(0);
});

test("a row that several actions reach counts once, and one that a set has detached is not said to go", async () => {
  const actions = [
    { set: { user_id: null }, related: "notes" },
    { delete: { with: "all" }, related: "posts" },
    { delete: { with: "all" } },
  ];
  const { cli } = await createProject(
    `create table users (id int primary key); insert into users values (1);
    create table posts (id int primary key, user_id int references users); insert into posts values (1, 1);
    create table likes (post_id int references posts, user_id int references users); insert into likes values (1, 1);
    create table notes (id int primary key, user_id int references users); insert into notes values (1, 1);`,
    ` { erase: ${JSON.stringify({ table: "users", onRequest: true, actions })} }`,
  );
  const flat = (family) =>
    family.flatMap(({ table, effect, rows, below }) => [`${effect} ${rows} ${table}`, ...flat(below)]);
  expect(flat((await rowOf(cli, "1")).family).sort()).toEqual([
    "delete 1 likes",
    "delete 1 posts",
    "update 1 notes",
  ]);
});

test.each([
  [["--key", "1"], "Name the policy"],
  [["--policy", "sessions", "--key", "x'; --"], "cannot be a key"],
  [["--policy", "sessions", "--key", ""], "needs a value"],
  [["--policy", "articles", "--key", "1", "--group", "1"], "cannot be used with"],
  [["--at", "tomorrow"], "ISO 8601"],
  [["--at", "2030-02-30"], "ISO 8601"],
])("plan %j is refused", async (flags, cause) => {
  const { cli } = await createProject(READER + sessions(1, 1), articlesPolicy() + sessionsPolicy());
  expect(await cli("plan", ...flags)).toMatchObject({ code: 2, stderr: expect.stringContaining(cause) });
});

test("--at moves the policy's clock and the now() of its SQL, says so, and suggests no run", async () => {
  const { cli, config, url } = await createProject(
    sessions(2, 5),
    sessionsPolicy("where: id <> -1 or now() > '2100-01-01'"),
  );
  const { stdout } = await cli("plan", "--at", "2200-01-31 07:00+07:00");
  expect(stdout).toContain("7 rows to delete");
  expect(stdout).toContain("as if it were 2200-01-31 00:00 UTC");
  expect(stdout).not.toContain("pg-retention run");

  const options = { config, database: url };
  for (const at of ["2001-01-01", "2001-01-01T00:00", new Date("2001-01-01Z")])
    expect(await plan({ ...options, at })).toMatchObject({
      at: "2001-01-01T00:00:00.000Z",
      policies: [{ rows: 0 }],
    });
  await expect(plan({ ...options, at: new Date(Number.NaN) })).rejects.toMatchObject({ kind: "refused" });
  await expect(plan({ ...options, key: undefined })).rejects.toMatchObject({ kind: "refused" });
});
