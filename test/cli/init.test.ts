import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { createProject, invoke, printed, sessions } from "./project.ts";

const enableAll = (config) =>
  writeFileSync(config, readFileSync(config, "utf8").replaceAll("enabled: false", "enabled: true"));

test("a new user gets from init through check, plan and run to restore", async () => {
  const { cli, config, count } = await createProject(sessions(5, 5));
  expect((await cli("init")).stdout).toMatch(/sessions +sessions +\d+ kB +expires_at/);
  expect(readFileSync(config, "utf8")).toMatch(
    /^# .*\$schema=\.\/node_modules\/pg-retention\/retention\.schema\.json\n/,
  );
  expect(await cli("check")).toMatchObject({ code: 0, stdout: "1 policy fits the database.\n" });
  expect((await cli("run", "--json")).json.policies).toMatchObject([{ status: "disabled" }]);
  expect(await count("sessions")).toBe(10);

  enableAll(config);
  expect((await cli("plan")).stdout).toContain("5 rows to delete");
  const run = await cli("run");
  expect(await count("sessions")).toBe(5);
  await cli(...printed(run.stdout, "restore"));
  expect(await count("sessions")).toBe(10);
});

test("odd names, partitions, other schemas and epoch numbers all pass check", async () => {
  const { cli, config } = await createProject(`
    create table events (at date, created_at timestamp) partition by range (at);
    create table events_2001 partition of events for values from ('2001-01-01') to ('2002-01-01');
    insert into events select '2001-06-01', '2001-06-01' from generate_series(1, 9000);
    create schema audit;
    create table audit.events ("createdAt" bigint, view_count bigint);
    insert into audit.events values (1700000000000, 1700000000);
    create table "Order_log" ("select" timestamptz, "null" date);
    create table "1e3_log" ("true" timestamptz);
    create table "a: {b}, #c'""_log" ("x\ny: }" timestamp, "z\n#" date);
    create table "dotted.name_log" (at date);
    create table "日本語_log" ("作成" timestamptz);
    create table undated (id int, response_time int);
    insert into undated values (1, 250);
    create table schema_migrations (inserted_at timestamptz);
    create view recent as select now() as at;`);
  await cli("migrate");
  const { json } = await cli("init", "--json");

  expect(json.policies[0]).toMatchObject({ name: "events", table: "events", column: "created_at" });
  expect([...json.policies, ...json.skipped].map(({ table }) => table).sort()).toEqual(
    [
      "1e3_log",
      "Order_log",
      `a: {b}, #c'"_log`,
      "audit.events",
      "dotted.name_log",
      "events",
      "日本語_log",
    ].sort(),
  );
  expect(json.policies.length).toBeGreaterThanOrEqual(6);
  expect(readFileSync(config, "utf8")).toContain("age: { column: createdAt, unit: milliseconds }");
  enableAll(config);
  expect(await cli("check")).toMatchObject({ code: 0, stderr: "" });
  expect((await cli("plan")).code).toBe(0);
});

test("a database with no suitable table gets a file that passes too", async () => {
  const { cli, config } = await createProject("create table colours (name text)");
  expect((await cli("init")).stdout).toContain("only an example");
  expect(readFileSync(config, "utf8")).toContain("remove the {}");
  for (const command of ["check", "plan", "run", "status"]) expect((await cli(command)).code).toBe(0);
});

test("a role that may only read gets a file that passes, less the tables that hide rows from it", async () => {
  const project = await createProject(`${sessions(5, 5)}
    create table tokens (created_at timestamptz); alter table tokens enable row level security`);
  const reader = await project.asRole("grant select on all tables in schema public to ROLE");
  expect((await reader("init")).stdout).toMatch(/Left out tokens: .*row-level security/i);
  expect((await reader("check")).code).toBe(0);
});

test("init never overwrites, and writes nothing when it fails", async () => {
  const { cli, config, url } = await createProject(sessions(5, 5));
  expect((await cli("init", "--database-url", `${url}_missing`)).code).not.toBe(0);
  expect(existsSync(config)).toBe(false);
  expect(await invoke(["init", "--config", `${config}/a.yaml`, "--database-url", url])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("its folder does not exist"),
  });

  writeFileSync(config, "mine");
  expect(await cli("init")).toMatchObject({ code: 2, stderr: expect.stringContaining("never overwrites") });
  expect(readFileSync(config, "utf8")).toBe("mine");
});

test("a column that says when one field expires is not taken for the row's expiry", async () => {
  const { cli, config } = await createProject(`
    create table users (created_at timestamptz, reset_token_expires_at timestamptz);
    create table cards (card_expiry date)`);
  await cli("init");
  expect(readFileSync(config, "utf8")).toContain("age: created_at");
  expect(readFileSync(config, "utf8")).not.toContain("expire: { at:");
});
