import { chmodSync, mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { connect } from "../../lib/postgres/client/connection.ts";
import { createCertificates } from "../../local/certificates.ts";
import { startPostgres } from "../../local/postgres.ts";
import { createDatabase } from "../support/database.ts";

const PASSWORD = "s3cret p@ss/w:rd?#%+'\\";
const folder = mkdtempSync(join(tmpdir(), "connection-"));
const environment = { ...process.env };
let server;
let port;
let url;
let otherCa;

beforeAll(async () => {
  chmodSync(folder, 0o755);
  const sockets = join(folder, "sockets");
  mkdirSync(sockets);
  chmodSync(sockets, 0o777);
  server = await startPostgres({
    tls: true,
    password: PASSWORD,
    settings: { unix_socket_directories: sockets },
  });
  ({ port, href: url } = new URL(server.url));
  otherCa = (await createCertificates(folder)).ca;
});

afterAll(async () => {
  await server.stop();
  rmSync(folder, { recursive: true });
});

beforeEach(() => {
  const others = Object.entries(environment).filter(([name]) => !name.startsWith("PG"));
  process.env = Object.fromEntries(others);
});

async function session(text) {
  const sql = connect(text);
  try {
    const [row] = await sql`
      select ssl, current_setting('application_name') as application, current_setting('search_path') as path
      from pg_stat_ssl where pid = pg_backend_pid()`;
    return row;
  } finally {
    await sql.end();
  }
}

test("a percent-encoded password works, and TLS is preferred without being asked for", async () => {
  expect(await session(url)).toMatchObject({ ssl: true, application: "pg-retention" });
});

test("a server without TLS is reached by default, and refused under sslmode=require", async () => {
  const plain = await createDatabase();

  expect(await session(plain.url)).toMatchObject({ ssl: false });
  await expect(session(`${plain.url}?sslmode=require`)).rejects.toMatchObject({ code: "SSL_NOT_SUPPORTED" });
});

test("the keyword form works, with quotes and escapes", async () => {
  const password = PASSWORD.replace(/['\\]/g, "\\$&");
  const text = `host=127.0.0.1 port = ${port} user=postgres password='${password}' options='-c search_path=app'`;

  expect(await session(text)).toMatchObject({ path: "app" });
});

test("the PG variables stand in for a URL, and a URL outranks them", async () => {
  Object.assign(process.env, { PGHOST: "127.0.0.1", PGPORT: port, PGUSER: "postgres", PGPASSWORD: PASSWORD });
  Object.assign(process.env, { PGAPPNAME: "nightly", PGSSLMODE: "verify-ca", PGSSLROOTCERT: server.ca });
  expect(await session(undefined)).toMatchObject({ ssl: true, application: "nightly" });

  process.env.PGSSLROOTCERT = otherCa;
  await expect(session(undefined)).rejects.toThrow(/certificate/);
  expect(await session(`${url}?sslrootcert=${server.ca}&application_name=a+b`)).toMatchObject({
    application: "a+b",
  });
});

test("the driver fills in the database and the login's rules from the PG variables", () => {
  Object.assign(process.env, { PGDATABASE: "shop", PGCHANNELBINDING: "require", PGREQUIREAUTH: "md5" });
  Object.assign(process.env, { PGTARGETSESSIONATTRS: "primary", PGSSLNEGOTIATION: "direct" });

  expect(connect("host=127.0.0.1 sslmode=require").options).toMatchObject({
    database: "shop",
    channel_binding: "require",
    require_auth: "md5",
    target_session_attrs: "primary",
    sslnegotiation: "direct",
  });
});

test.each(["require", "verify-ca", "verify-full"])(
  "sslmode=%s trusts only the given authority",
  async (mode) => {
    expect(await session(`${url}?sslmode=${mode}&sslrootcert=${server.ca}`)).toMatchObject({ ssl: true });
    await expect(session(`${url}?sslmode=${mode}&sslrootcert=${otherCa}`)).rejects.toThrow(/certificate/);
  },
);

test("sslmode=disable sends no TLS, and verify-full does not trust a private authority", async () => {
  await expect(session(`${url}?sslmode=disable`)).rejects.toThrow(/no encryption|SSL off/);
  await expect(session(`${url}?sslmode=verify-full`)).rejects.toThrow(/certificate/);
});

test("only verify-full checks the host's name", async () => {
  // Another spelling of 127.0.0.1, which the certificate does not have.
  const misnamed = `${url.replace("127.0.0.1", "127.1")}?sslrootcert=${server.ca}`;

  expect(await session(`${misnamed}&sslmode=verify-ca`)).toMatchObject({ ssl: true });
  await expect(session(`${misnamed}&sslmode=verify-full`)).rejects.toMatchObject({
    code: "ERR_TLS_CERT_ALTNAME_INVALID",
  });
});

test("an application's own URL works, whatever its framework", async () => {
  for (const text of [
    url.replace(/^\w+/, "postgresql+psycopg"),
    `${url.replace(/^\w+/, "postgresql+asyncpg")}?ssl=require`,
    `${url}?pool=5&encoding=unicode&prepared_statements=false`,
    `${url}?schema=shop&connection_limit=1&sslaccept=strict&sslcert=${server.ca}`,
    `${url}?sslmode=no-verify&sslrootcert=${otherCa}`,
  ]) {
    expect(await session(text)).toMatchObject({ ssl: true });
  }
  await expect(session(`${url}?sslaccept=strict`)).rejects.toThrow(/certificate/);
});

test("a JDBC URL is read as JDBC reads it", async () => {
  const login = new URLSearchParams({ user: "postgres", password: PASSWORD, ApplicationName: "the shop" });
  const jdbc = `jdbc:postgresql://127.0.0.1:${port}/postgres?${login}&reWriteBatchedInserts=true`;

  expect(await session(jdbc)).toMatchObject({ application: "the shop" });
  await expect(session(`${jdbc}&ssl=true`)).rejects.toThrow(/certificate/);
  for (const tls of [
    "ssl=true&sslmode=require",
    "sslfactory=org.postgresql.ssl.NonValidatingFactory&ssl=true",
  ])
    expect(await session(`${jdbc}&${tls}`)).toMatchObject({ ssl: true });
});

test("a socket folder is reached in each way of naming it", async () => {
  const sockets = join(folder, "sockets");

  for (const text of [
    `postgresql:///postgres?host=${sockets}&port=${port}&user=postgres`,
    `postgres://postgres@${encodeURIComponent(sockets)}:${port}/postgres?sslmode=require`,
    `host=${sockets} port=${port} user=postgres`,
  ]) {
    // The server has no rule for sockets, and says so: proof that this is how it was reached.
    await expect(session(text)).rejects.toThrow('no pg_hba.conf entry for host "[local]"');
  }
});

test("several hosts and IPv6 addresses are told from their ports", () => {
  const { options } = connect("postgres://u@[::1]:6000,127.0.0.1/app?pgbouncer=true");

  expect(options).toMatchObject({
    host: ["::1", "127.0.0.1"],
    port: [6000, 5432],
    database: "app",
    prepare: false,
    connect_timeout: 10,
  });
});

test.each([
  ["mysql://u:s3cret@127.0.0.1/app", "must look like"],
  ["u:s3cret@127.0.0.1/app", "must look like"],
  ["host=127.0.0.1 password=my s3cret", "must look like"],
  ["host=127.0.0.1 password='s3cret", "must look like"],
  ["host=127.0.0.1 password=my s3cret=1", "after the password"],
  ["postgres://u:s3cret/x@127.0.0.1/app", "Percent-encode"],
  ["postgres://u:123/s3cret@127.0.0.1/app", "Percent-encode"],
  ["postgres://u:s3cret%@127.0.0.1/app", "Percent-encode"],
  ["postgres://u:s3cret@127.0.0.1:99999/app", "needs a port"],
  ["postgres://u:s3cret@127.0.0.1/app?ssl_mode=require", 'Did you mean "sslmode"?'],
  ["postgres://u:s3cret@127.0.0.1/app?service=other", 'unsupported parameter "service"'],
  ["jdbc:mysql://127.0.0.1/app?password=s3cret", "must look like"],
  ["jdbc:postgresql://127.0.0.1/app?sslfactory=my.Own&password=s3cret", 'unsupported parameter "sslfactory"'],
  ["postgres://u:s3cret@127.0.0.1/app?sslmode=required", 'Did you mean "require"?'],
  ["postgres://u:s3cret@127.0.0.1/app?sslrootcert=none.pem", "sslrootcert file none.pem does not exist"],
  ["postgres://u:s3cret@127.0.0.1/app?sslrootcert=package.json", "not in PEM format"],
  ["postgres://u:s3cret@127.0.0.1/app?sslrootcert=system&sslmode=require", "needs sslmode=verify-full"],
  ["postgres://u:s3cret@127.0.0.1/app?channel_binding=yes", "channel_binding yes is not supported"],
])("%s is refused, and its password is not shown", (text, cause) => {
  expect(() => connect(text)).toThrow(cause);
  expect(() => connect(text)).toThrow(
    expect.objectContaining({ kind: "refused", message: expect.not.stringContaining("s3cret") }),
  );
});
