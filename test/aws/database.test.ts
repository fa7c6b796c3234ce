import { copyFileSync, mkdtempSync } from "node:fs";
import { join } from "node:path";
import { jest } from "@jest/globals";
import { sql } from "drizzle-orm";
import { credentialsCache } from "../../lib/aws/credentials.ts";
import { withDatabase } from "../../lib/aws/database.ts";
import { endingAt } from "../../lib/aws/deadline.ts";
import { connect } from "../../lib/postgres/client/connection.ts";
import { createCertificates } from "../../local/certificates.ts";
import { startPostgres } from "../../local/postgres.ts";
import { startProxy } from "../support/proxy.ts";
import { until } from "../support/until.ts";
import { callsOf, useAws } from "./setup.ts";

const aws = useAws();
const PASSWORD = "p@ss/word:1";
let server;
let admin;
let address;

beforeAll(async () => {
  server = await startPostgres({ tls: true, password: "admin" });
  admin = connect(server.url, { ssl: "require", max: 1 });
  const { hostname, port } = new URL(server.url);
  address = { host: hostname, port };
  await admin`create role cleaner login`;
  await admin`create database app`;
});
afterAll(async () => {
  await admin.end();
  await server.stop();
});

const setPassword = (password) => admin.unsafe(`alter role cleaner password '${password}'`);
const login = (password = PASSWORD) => ({ username: "cleaner", password, ...address, dbname: "app" });
const url = (query = "") =>
  `postgres://cleaner:${encodeURIComponent(PASSWORD)}@${address.host}:${address.port}/app${query}`;

beforeEach(async () => {
  await setPassword(PASSWORD);
  process.env.LAMBDA_TASK_ROOT = mkdtempSync(join(process.env.TEST_SCRATCH, "task-"));
  process.env.DATABASE_TLS = "own-ca";
  trust(server.ca);
});

const trust = (ca) => copyFileSync(ca, join(process.env.LAMBDA_TASK_ROOT, "ca.pem"));
const store = (secret) =>
  Object.assign(process.env, { DATABASE_SECRET_ARN: aws.secrets.put("database", secret) });

const SESSION = sql`select current_user as user, current_database() as database, ssl from pg_stat_ssl where pid = pg_backend_pid()`;
const session = (cache = credentialsCache()) =>
  withDatabase(cache, (database) => database.transaction(async (tx) => ({ ...(await tx.rows(SESSION))[0] })));
const EXPECTED = { user: "cleaner", database: "app", ssl: true };

test.each([
  ["a rotation secret", () => login()],
  ["a URL", () => `${url()}\n`],
  ["a URL in JSON", () => ({ url: url("?sslmode=disable") })],
])("%s logs in over TLS", async (_, secret) => {
  store(secret());
  expect(await session()).toEqual(EXPECTED);
});

test("the secret that RDS manages needs the address from the construct", async () => {
  store({ username: "cleaner", password: PASSWORD });
  await expect(session()).rejects.toThrow("Set database.host");
  Object.assign(process.env, {
    DATABASE_HOST: address.host,
    DATABASE_PORT: address.port,
    DATABASE_NAME: "app",
  });
  expect(await session()).toEqual(EXPECTED);
});

test.each([
  ["JSON", () => ({ ...login(), host: "127.0.0.1", port: 1, dbname: "other" })],
  ["URL", () => `postgres://cleaner:${encodeURIComponent(PASSWORD)}@127.0.0.1:1/other`],
])("the construct's address wins over that in a %s secret", async (_, secret) => {
  store(secret());
  Object.assign(process.env, { DATABASE_PORT: address.port, DATABASE_NAME: "app" });
  expect(await session()).toEqual(EXPECTED);
});

test("the secret is read once, and again after a rotation", async () => {
  const cache = credentialsCache();
  store(login());
  await session(cache);
  await session(cache);
  expect(callsOf(aws, "GetSecretValue")).toHaveLength(1);

  await setPassword("rotated");
  await expect(session(cache)).rejects.toMatchObject({ kind: "throttled", code: "28P01" });
  store(login("rotated"));
  expect(await session(cache)).toEqual(EXPECTED);
});

test("an unreadable secret is not quoted", async () => {
  store('{"username": "cleaner", "password": hunter2}');
  const error = await session().catch((error) => error);
  expect(error.code).toBe("UnreadableSecret");
  expect(error.message).not.toContain("hunter2");
});

test("a certificate from another authority is refused", async () => {
  store(login());
  trust((await createCertificates(process.env.LAMBDA_TASK_ROOT)).ca);
  await expect(session()).rejects.toThrow(/certificate/i);
});

test("the certificate is verified by default, even where the URL asks for less", async () => {
  store(url("?sslmode=require"));
  delete process.env.DATABASE_TLS;
  await expect(session()).rejects.toThrow(/certificate/i);
});

test("no connection outlives the invocation", async () => {
  store(login());
  await session();
  await until(async () => (await admin`select from pg_stat_activity where usename = 'cleaner'`).length === 0);
});

test("the first request waits for a database that takes 30 seconds to wake", async () => {
  const proxy = await startProxy(url());
  store(proxy.url);
  jest.useFakeTimers({ advanceTimers: true, doNotFake: ["nextTick", "setImmediate"] });
  proxy.onReply = () => {
    proxy.onReply = undefined;
    jest.advanceTimersByTime(30_000);
  };
  try {
    expect(await session()).toEqual(EXPECTED);
  } finally {
    jest.useRealTimers();
    proxy.stop();
  }
});

test("the server itself ends a statement soon after the deadline, since a proxy may not pass on a cancellation", async () => {
  store(login());
  const timeoutWith = (deadline, options) =>
    withDatabase(credentialsCache(), (database) =>
      endingAt(deadline, database).transaction(
        async (tx) =>
          (await tx.rows(sql`select setting::int from pg_settings where name = 'statement_timeout'`))[0]
            .setting,
        options,
      ),
    );

  expect(await timeoutWith(Date.now() + 255_000)).toBeLessThanOrEqual(257_000);
  expect(await timeoutWith(Date.now() + 255_000, { statementTimeoutMs: 4_000 })).toBe(4_000);
  expect(await timeoutWith(0)).toBe(2_000);
});

test("IAM authentication signs a token for the address and user, and reads no secret", async () => {
  Object.assign(process.env, {
    DATABASE_IAM_USER: "cleaner",
    DATABASE_HOST: address.host,
    DATABASE_PORT: address.port,
  });
  const { username, password } = await credentialsCache().get();
  const token = new URL(`https://${await password()}`);

  expect(username).toBe("cleaner");
  expect(token.host).toBe(`${address.host}:${address.port}`);
  expect(Object.fromEntries(token.searchParams)).toMatchObject({
    Action: "connect",
    DBUser: "cleaner",
    "X-Amz-Credential": expect.stringContaining("/us-east-1/rds-db/"),
  });
  expect(aws.calls).toEqual([]);
});
