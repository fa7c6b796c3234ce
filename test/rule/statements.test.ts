import postgres from "postgres";
import { plan, run } from "../../lib/index.ts";
import { startPostgres } from "../../local/postgres.ts";
import { expiring } from "../defaults/support.ts";
import { OLD, WITH_ALL } from "../support/guarantees.ts";

/* The statements of typical policies: as `plan --sql` prints them, for a DBA to read in the snapshots, and as the server ran them. */

const SCHEMA = `
  create table posts (id int primary key, author int, at timestamptz, pinned bool, body text, cleared_at timestamptz, file text);
  create table stars (post int references posts on delete cascade); create table attic (like posts);
  insert into posts select n, n % 2, ${OLD}::timestamptz + n * interval '1 day', false, 'text' from generate_series(1, 6) n;
  create table teams (id int primary key, at timestamptz); create table boards (id int primary key, team int references teams);
  insert into teams values (1, ${OLD}); insert into boards values (1, 1);
  create table sessions (id int primary key, at timestamptz); insert into sessions values (1, ${OLD});
  create table logs (id int, at timestamptz) partition by range (at);
  create table logs_old partition of logs for values from ('2001-01-01') to ('2002-01-01');
  create table logs_rest partition of logs for values from ('2002-01-01') to (maxvalue);
  insert into logs values (1, ${OLD}), (2, '2002-02-03');`;

const POLICIES = {
  "plain-delete": expiring("sessions"),
  "delete-with-undo": expiring("sessions", { undo: "7 days" }),
  "protecting-child": expiring("posts", { keep: [{ related: "stars" }] }),
  "protecting-child-paced": expiring("posts", { keep: [{ related: "stars" }], pace: { batchSize: 100 } }),
  "newest-of-each-group": expiring("posts", { groupBy: "author", keep: [{ newest: 1 }] }),
  anonymise: expiring("posts", { actions: [{ set: { body: null, cleared_at: "now()" } }] }),
  "copy-then-delete": expiring("posts", { actions: [{ copy: { into: "attic" } }, "delete"] }),
  family: expiring("teams", { actions: [WITH_ALL] }),
  handler: expiring("sessions", { actions: [{ call: "notify" }, "delete"] }),
  partitions: expiring("logs", { actions: [{ delete: { partitions: "drop" } }] }),
};

expect.addSnapshotSerializer({ test: (value) => typeof value === "string", print: String });

let server;
beforeAll(async () => {
  server = await startPostgres({ settings: { log_statement: "all", log_parameter_max_length: 0 } });
});
afterAll(() => server.stop());

/** Without values, layout and brackets, which differ between a plan and a run. */
const skeleton = (statement) => statement.replace(/^-- .*|'[^']*'|\$\d+|(?<![\w"])\d+|[\s()]/g, "");

/** In a plan, `:pages`, `:ctids` and the like stand for a batch's rows. */
const patternOf = (statement) =>
  new RegExp(
    skeleton(statement.replace(/(?<!:):[a-z]+/g, "§"))
      .replace(/[.*+?^${}|[\]\\]/g, "\\$&")
      .replaceAll("§", ".*?"),
  );

test.each(Object.entries(POLICIES))("%s runs the statements that its plan prints", async (name, p) => {
  const admin = postgres(server.url, { max: 1, onnotice() {} });
  const options = { config: { policies: { p } }, database: server.url, handlers: { notify() {} } };
  await admin.unsafe(`drop schema if exists public, retention cascade; create schema public; ${SCHEMA}`);
  const printed = (await plan({ ...options, at: "2020-01-01" })).policies[0].detail.sql;
  const [{ size }] =
    await admin`select size::int from pg_stat_file(current_setting('data_directory') || '/../log')`;
  await run(options);
  const [{ log }] =
    await admin`select pg_read_file(current_setting('data_directory') || '/../log', ${size}::int, 9999999) as log`;
  await admin.end();

  expect(`${printed.join(";\n\n")};\n`.replace(/= \d+::oid/g, "= :table_oid")).toMatchSnapshot();
  let unseen = log.split(/^.* LOG: +execute [^:]*: /m).map(skeleton);
  for (const statement of printed.slice(1)) {
    const at = unseen.findIndex((each) => patternOf(statement).test(each));
    expect({ name, statement, hasRun: at >= 0 }).toMatchObject({ hasRun: true });
    unseen = unseen.slice(at + 1);
  }
});
