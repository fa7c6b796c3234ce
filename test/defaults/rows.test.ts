import { parse } from "yaml";
import { init } from "../../lib/commands/init/init.ts";
import { check, plan, planMarkdown } from "../../lib/index.ts";
import { databaseOn } from "../../lib/postgres/client/database.ts";
import { setup } from "../support/engine.ts";
import { OLD, PINNED, saying, WITH_ALL } from "../support/guarantees.ts";
import { erasing, expiring, objectsAt, project } from "./support.ts";

describe("a copy", () => {
  const SCHEMA = `create table bills (id int primary key, code text, file text, at timestamptz);
    insert into bills values (1, 'a', 'f', ${OLD}), (2, 'a', 'g', ${OLD}); create table attic (code text primary key); create table whole (like bills);`;

  test("that conflicts fails its row", async () => {
    const db = await project(SCHEMA);
    const report = await db.run(
      expiring("bills", { actions: [{ copy: { into: "attic", columns: { code: "code" } } }, "delete"] }),
    );
    expect([report.rows, report.failed, await db.count("bills")]).toEqual([1, 1, 1]);
  });

  test("is made though the action between it and the delete is off", async () => {
    const db = await project(SCHEMA);
    await db.run(
      expiring("bills", {
        actions: [
          { copy: { into: "whole" } },
          { ...objectsAt("file"), if: { query: "select false" } },
          "delete",
        ],
      }),
    );
    expect(await db.ids("whole")).toEqual([1, 2]);
  });
});

describe("a family", () => {
  test("does not take an unexpired row of its own table unless with names that table", async () => {
    const db =
      await project(`create table posts (id int primary key, parent int references posts on delete cascade, at timestamptz);
      insert into posts values (1, null, ${OLD}), (2, 1, now());`);

    expect(await db.run(expiring("posts"))).toMatchObject({
      rows: 0,
      blockers: [{ cause: "cascade", with: ["posts"] }],
    });
    await db.run(expiring("posts", { actions: [{ delete: { with: ["posts"] } }] }));
    expect(await db.count("posts")).toBe(0);
  });

  test.each([
    ["by way of an import", "import int references imports"],
    ["that only mentions the row", "created_by int references users"],
  ])("stops at somebody else's row %s, unless with names its table", async (_, link) => {
    const db =
      await project(`create table users (id int primary key, at timestamptz); insert into users values (1, ${OLD}), (2, now());
      create table imports (id int primary key, owner int references users); insert into imports values (1, 1);
      create table logins (id int primary key, owner int not null references users, ${link}); insert into logins values (1, 1, null), (2, 2, 1);`);

    expect(await db.run(expiring("users", { actions: [WITH_ALL] }))).toMatchObject({
      rows: 0,
      blockers: [{ cause: "owned", with: ["all", "logins"] }],
    });
    expect((await db.eraseKey({ forget: erasing("users", WITH_ALL) }, 1)).status).toBe("incomplete");
    expect(await db.ids("logins")).toEqual([1, 2]);
    await db.run(expiring("users", { actions: [{ delete: { with: ["all", "logins"] } }] }));
    expect(await db.ids("logins")).toEqual([]);
  });

  test("under with: all has no undecided lookalike", async () => {
    const db = await project(
      "create table teams (id int primary key, at timestamptz); create table shelves (team_id int);",
    );
    const p = expiring("teams", { actions: [WITH_ALL] });

    expect(await db.refusals({ p })).toContain(
      "shelves: { belongsTo: [{ table: teams, join: { team_id: id } }] }",
    );
    expect(await db.refusals({ p }, { tables: { shelves: { unrelated: "team_id" } } })).toBe("");
  });

  test("has a lookalike that leaves out the prefix which both tables share", async () => {
    const db = await project(`create table billing_invoices (id int primary key, at timestamptz);
      create table billing_lines (invoice_id int); create table uploads (invoice_id int);`);
    const refusal = await db.refusals({ p: expiring("billing_invoices", { actions: [WITH_ALL] }) });
    expect(refusal).toContain("billing_lines: { belongsTo");
    expect(refusal).not.toContain("uploads");
  });

  test("leaves a child that a row with the same key in an inheritance child shares", async () => {
    const db = await setup(
      `create table users (id int primary key, at timestamptz); create table guests () inherits (users);
      insert into users values (1, ${OLD}); insert into guests values (1, now());
      create table mails (id int primary key, user_id int); insert into mails values (1, 1);`,
      { tables: { mails: { belongsTo: { table: "users", join: { user_id: "id" } } } } },
    );
    await db.run(expiring("users", { actions: [WITH_ALL] }));
    expect([await db.count("guests"), await db.ids("mails")]).toEqual([1, [1]]);
  });

  test("leaves a child that a surviving row shares, until its last parent goes", async () => {
    const db = await setup(
      `create table users (id int primary key, email text, at timestamptz); insert into users values (1, 'a', ${OLD}), (2, 'a', now());
      create table mails (id int primary key, email text); insert into mails values (1, 'a');`,
      { tables: { mails: { belongsTo: { table: "users", join: { email: "email" } } } } },
    );
    const p = expiring("users", { actions: [WITH_ALL] });

    expect([(await db.run(p)).rows, await db.ids("mails")]).toEqual([1, [1]]);
    await db.sql.unsafe(`update users set at = ${OLD}`);
    expect([(await db.run(p)).rows, await db.ids("mails")]).toEqual([1, []]);
  });

  test("leaves a related row that a kept row refers to", async () => {
    const db = await project(`create table blobs (id int primary key); insert into blobs values (1);
      create table users (id int primary key, blob int references blobs on delete set null, pinned bool, at timestamptz);
      insert into users values (1, 1, false, ${OLD}), (2, 1, true, ${OLD});`);

    await db.run(expiring("users", { ...PINNED, actions: [{ delete: {}, related: "blobs" }, "delete"] }));
    expect(await db.column("select blob from users")).toEqual([1]);
  });

  test("is given advice that follows belongsTo", async () => {
    const db = await setup(
      `create table a (id int primary key, at timestamptz); create table b (id int primary key, a int references a); create table c (b int);
      insert into a values (1, ${OLD}); insert into b values (1, 1);`,
      { tables: { c: { belongsTo: { table: "b", join: { b: "id" } } } } },
    );
    expect((await db.plan(expiring("a"))).blockers[0].with).toEqual(["b", "c"]);
  });
});

describe("a key", () => {
  const forget = erasing("users", "delete");

  test("is not cut to its domain's length", async () => {
    const db = await project(
      "create domain code as varchar(3); create domain id as code; create table users (id id primary key); insert into users values ('abc');",
    );
    expect([(await db.eraseKey({ forget }, "abcd")).status, await db.ids("users")]).toEqual([
      "not-found",
      ["abc"],
    ]);
  });

  test("that names two rows erases neither", async () => {
    const db = await project(
      "create table users (id int primary key); create table staff () inherits (users); insert into users values (1); insert into staff values (1);",
    );
    await expect(db.eraseKey({ forget }, 1)).rejects.toThrow(/names several rows/);
  });

  test("is joined by all its columns", async () => {
    const db = await project(
      "create table users (org int, id int, primary key (org, id)); create table events (org int, user_id int);",
    );
    const byPart = erasing("users", { delete: {}, related: "events", join: { user_id: "id" } }, "delete");

    expect(await db.refusals({ forget })).toContain("join: { org: org, user_id: id }");
    expect(await db.refusals({ forget: byPart })).toMatch(
      /only a part of the key.*join: \{ org: org, user_id: id \}/s,
    );
  });
});

describe("a time", () => {
  const IN_LOS_ANGELES = `do $$ begin execute format('alter database %I set timezone = %L', current_database(), 'America/Los_Angeles'); end $$;
    create table t (id int primary key, at timestamptz, ends timestamp);
    insert into t values (1, ${OLD}, (now() + interval '3 hours') at time zone 'America/Los_Angeles');
    create function is_held(t) returns bool language sql as 'select $1.ends > now()';`;

  test("near the Unix epoch is no date", async () => {
    const db = await project(
      "create table t (id int, at timestamptz); insert into t values (1, 'epoch'), (2, '1969-12-31 16:00+00'), (3, '1970-01-03');",
    );
    await db.run({ table: "t", expire: { at: "at" }, actions: ["delete"] });
    expect(await db.ids("t")).toEqual([1, 2]);
  });

  test.each([
    ["expire.at", { table: "t", expire: { at: "ends" }, actions: ["delete"] }],
    ["a keep rule", expiring("t", { keep: [{ where: "ends > now()" }] })],
    ["a function", expiring("t", { keep: [{ where: "is_held(t)" }] })],
  ])("with no zone, in %s, needs the file's timezone where the database is not on UTC", async (_, p) => {
    const db = await project(IN_LOS_ANGELES);

    expect(await db.refusals({ p })).toMatch(/has no time zone.*\ntimezone: America\/Los_Angeles/);
    expect((await db.runFile({ p }, { top: { timezone: "America/Los_Angeles" } })).p).toMatchObject({
      status: "done",
      rows: 0,
    });
    expect((await db.runFile({ p }, { top: { timezone: "UTC" } })).p.rows).toBe(1);
  });

  test("with no zone is no obstacle to what init writes", async () => {
    const db = await project(`${IN_LOS_ANGELES} create table logs (created_at timestamp);`);
    const { text } = await init(databaseOn(db.sql));
    expect((await check({ config: parse(text), database: db.sql })).ok).toBe(true);
  });
});

describe("a partition", () => {
  const SCHEMA = `create table t (id int, at timestamptz) partition by range (at);
    create table t_2000 partition of t for values from ('2000-01-01') to ('2001-01-01');
    create table t_2001 partition of t for values from ('2001-01-01') to ('2002-01-01');
    insert into t values (1, '2000-06-01'), (2, '2001-06-01');`;
  const p = expiring("t", { actions: [{ delete: { partitions: "drop" } }] });

  test("that is the last is emptied and left", async () => {
    const db = await project(SCHEMA);
    expect(await db.run(p)).toMatchObject({ rows: 2, partitionsDropped: 1 });
    expect(await db.count("t_2001")).toBe(0);
  });

  test("that is half detached is named, by a run and by an erasure", async () => {
    const db = await project(`${SCHEMA} create table users (id int primary key);
      update pg_inherits set inhdetachpending = true where inhrelid = 't_2000'::regclass;`);
    const forget = erasing("users", { delete: {}, related: "t", join: { id: "id" } }, "delete");

    expect(await db.run(p)).toMatchObject({
      status: "refused",
      errors: [saying(/DETACH PARTITION t_2000 FINALIZE/)],
    });
    await expect(db.eraseKey({ forget }, 1)).rejects.toThrow(/t_2000/);
  });
});

test("a plan in Markdown leaves out the value of a held group", async () => {
  const db = await project(
    `create table t (id int primary key, email text, at timestamptz); insert into t values (1, 'ann@example.com', ${OLD});`,
  );
  const markdown = planMarkdown(
    await plan(
      db.options({ p: expiring("t", { groupBy: "email", guard: { maxShare: "1%", per: "group" } }) }),
    ),
  );

  expect(markdown).toContain("held by the guard");
  expect(markdown).not.toContain("ann@");
});
