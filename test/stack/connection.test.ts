import { mkdtempSync, readFileSync } from "node:fs";
import { join } from "node:path";
import postgres from "postgres";
import { startAws } from "../../local/aws.ts";
import { createCertificates } from "../../local/certificates.ts";
import { createCollections, exampleSql } from "../../local/example.ts";
import { startPostgres } from "../../local/postgres.ts";
import { DATABASE_SECRET } from "../../local/stack/template.ts";
import { deploy } from "../../local/stack.ts";
import { assemble, examplePolicies } from "../support/stack.ts";

const PASSWORD = "first p@ss/word";

let server;
let aws;
let databases = 0;
const cleanUps = [];

beforeAll(async () => {
  server = await startPostgres({ tls: true, password: "superuser" });
});
beforeEach(async () => {
  aws = await startAws();
  cleanUps.push(aws.stop);
});
afterEach(async () => {
  for (const cleanUp of cleanUps.splice(0).reverse()) await cleanUp();
});
afterAll(() => server.stop());

function connect(options = {}) {
  const sql = postgres(server.url, { ssl: { ca: readFileSync(server.ca) }, max: 1, ...options });
  cleanUps.push(() => sql.end());
  return sql;
}

/** An example's tables, in a database whose owner is no superuser, and that owner's secret as RDS writes it. */
async function install(example) {
  const name = `app_${++databases}`;
  const admin = connect();
  await admin.unsafe(`create role ${name} login password '${PASSWORD}'`);
  await admin.unsafe(`create database ${name} owner ${name}`);
  const sql = connect({ username: name, password: PASSWORD, database: name });
  await sql.unsafe(exampleSql(example, "schema.sql", "data.sql"));
  const { hostname: host, port } = new URL(server.url);
  return {
    sql,
    secret: { engine: "postgres", host, port, dbname: name, username: name, password: PASSWORD },
  };
}

async function deployExample(example, database, ca = server.ca) {
  const stack = await deploy(await assemble({ policies: examplePolicies(example), ca, concurrency: 2 }), {
    aws,
    database,
  });
  cleanUps.push(stack.stop);
  return stack;
}

const results = async (sql) => {
  const rows = await sql`select policy, status || ' ' || rows from retention.run_policies`.values();
  return Object.fromEntries(rows);
};

test.each([
  ["team-reader", { "unread-articles": "done 330" }],
  [
    "synced-reader",
    {
      "read-articles": expect.stringMatching(/^done [1-9]/),
      tombstones: "done 11",
      "unlisted-feeds": "held 1",
      "parsed-content": expect.stringMatching(/^done [1-9]/),
    },
  ],
])("%s runs over verified TLS, with the login from the secret", async (example, expected) => {
  const { sql, secret } = await install(example);
  const stack = await deployExample(example, secret);

  await stack.poller.drain(stack.fireSchedule());

  expect(await results(sql)).toEqual(expected);
  expect(stack.denied).toEqual([]);
});

test("photo-events runs on warm functions after its password is rotated, and no log holds it", async () => {
  const { sql, secret } = await install("photo-events");
  const stack = await deployExample("photo-events", secret);
  await stack.producer.invoke({ command: "status" });
  const fetches = () =>
    aws.calls.filter(({ caller, service }) => caller === stack.producer.name && service === "secretsmanager");
  await stack.producer.invoke({ command: "status" });
  expect(fetches()).toHaveLength(1);

  await sql.unsafe("alter role current_user password 'second-password'");
  const { username, host, port, dbname } = secret;
  aws.secrets.put(DATABASE_SECRET, `postgres://${username}:second-password@${host}:${port}/${dbname}`);
  await createCollections(sql, aws);
  await stack.poller.drain(stack.fireSchedule());

  expect(fetches()).toHaveLength(2);
  expect(await results(sql)).toEqual({ "expired-events": "done 6" });
  expect([...stack.producer.logs, ...stack.consumer.logs].join()).not.toMatch(/p@ss|second-password/);
});

test("a certificate from another authority is refused, whatever the URL says", async () => {
  const { sql, secret } = await install("photo-events");
  const { ca } = await createCertificates(mkdtempSync(join(process.env.TEST_SCRATCH, "ca-")));
  const { username, host, port, dbname } = secret;
  const url = `postgres://${username}:${encodeURIComponent(PASSWORD)}@${host}:${port}/${dbname}?sslmode=require`;

  await expect(deployExample("photo-events", url, ca)).rejects.toThrow(/certificate/i);

  expect(await sql`select from pg_namespace where nspname = 'retention'`).toEqual([]);
});
