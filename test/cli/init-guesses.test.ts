import { readFileSync } from "node:fs";
import { parse } from "yaml";
import { createProject } from "./project.ts";

async function initOn(schema) {
  const { cli, config } = await createProject(schema);
  const { json } = await cli("init", "--json");
  return { json, policies: parse(readFileSync(config, "utf8")).policies };
}

test.each([
  ["logs (remember_created_at date, reset_password_sent_at date, created_at date)", "created_at", "1 year"],
  ['"AuditLog" ("emailCreatedAt" date, "createdAt" date)', "createdAt", "1 year"],
  ["ledger_entries (expires_at date, created_at date)", "created_at", "10 years"],
  ["grant_events (amount_cents int, valid_until date, inserted_at date)", "inserted_at", "10 years"],
  ["alerts (expiry_notified_at date, avatar_deleted_at date, created_at date)", "created_at", "1 year"],
  ["posts (created_at date, deleted_at date)", "deleted_at", "30 days"],
])("%s is aged by %s", async (table, age, after) => {
  const { policies } = await initOn(`create table ${table}`);
  expect(Object.values(policies)).toMatchObject([{ age, expire: { after } }]);
});

test.each([
  "users (created_at date)",
  '"User" ("expiresAt" date, "createdAt" date)',
  "logins (password_hash text, expires_at date, date_joined date)",
  "lots (worth money, expires_at date)",
  "projects (created_at date)",
])("nothing says that the rows of %s should go, so it gets no policy", async (table) => {
  expect((await initOn(`create table ${table}`)).json.policies).toEqual([]);
});

test.each(["expires_at", "expire_date", "validUntil"])("a session's %s is its expiry", async (column) => {
  const { policies } = await initOn(`create table user_sessions (created_at date, "${column}" date)`);
  expect(policies["user-sessions"].expire).toEqual({ at: column });
});

test("tables that are referred to, hold money or have no plain date give way to smaller ones", async () => {
  const logs = Array.from(
    { length: 9 },
    (_, n) => `create table log_${n} (job int references jobs, created_at date);`,
  );
  const { json } = await initOn(`
    create table jobs (id int primary key, created_at date);
    insert into jobs select generate_series(1, 9000), now();
    create table payment_events as select current_date as created_at from generate_series(1, 2000);
    create table card_events as select current_date as card_expiry from generate_series(1, 2000);
    ${logs.join("")}`);
  expect(json.policies.map(({ table }) => table)).toEqual([...logs.map((_, n) => `log_${n}`), "jobs"]);
  expect(json.policies[0].reason).toMatch(/created_at is when the row was created\. No other table/);
  expect(json.policies[9].reason).toContain("Take care: 9 other tables refer to this one.");
});

test("the file and the output give the reasons too", async () => {
  const { cli, config } = await createProject("create table credit_entries (created_at date)");
  const { stdout } = await cli("init");
  for (const text of [stdout, readFileSync(config, "utf8")]) {
    expect(text).toMatch(/created_at is when the row was created.*seems to hold money/s);
  }
});
