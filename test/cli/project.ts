import { mkdtempSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { main } from "../../lib/cli/main.ts";
import { createDatabase } from "../support/database.ts";

/** Runs a command line in this process. */
export async function invoke(argv, { env = {}, tty = false, signal = new AbortController().signal } = {}) {
  const written = { stdout: "", stderr: "" };
  const stream = (name) => ({
    isTTY: tty,
    columns: tty ? 80 : undefined,
    write: (text) => (written[name] += text),
  });
  const terminal = { stdout: stream("stdout"), stderr: stream("stderr"), env, catchInterrupt: () => signal };
  const code = await main(argv, terminal);
  return { code, ...written, json: argv.includes("--json") ? JSON.parse(written.stdout) : undefined };
}

export const newFolder = () => mkdtempSync(join(process.env.TEST_SCRATCH, "cli-"));

/** A database, a policy file and a command line that points at both. */
export async function createProject(schemaSql, policies?) {
  const database = await createDatabase(schemaSql);
  const config = join(newFolder(), "retention.yaml");
  const write = (yaml) => writeFileSync(config, `policies:${yaml}\n`);
  if (policies) write(policies);
  const cliWith =
    (options) =>
    (...argv) =>
      invoke([...argv, "--config", config], {
        ...options,
        env: { DATABASE_URL: database.url, ...options.env },
      });
  const count = async (from) => (await database.sql.unsafe(`select count(*)::int from ${from}`))[0].count;

  /** A command line that logs in as a new role, with only these grants. */
  async function asRole(grants) {
    const role = `role_${database.name}`;
    await database.sql.unsafe(`create role ${role} login; ${grants.replaceAll("ROLE", role)}`);
    const url = Object.assign(new URL(database.url), { username: role }).href;
    return cliWith({ env: { DATABASE_URL: url } });
  }
  return { ...database, config, write, count, cli: cliWith({}), cliWith, asRole };
}

/** The words of the command that `output` tells its reader to run. */
export function printed(output, name) {
  const [command] = output.match(new RegExp(`(?<=pg-retention )${name} .*?(?= --config)`));
  return command.split(" ");
}

/** Sessions that ended 1 to `expired` days ago, and `live` ones that have not. */
export const sessions = (expired, live) => `
  create table sessions (id int primary key, expires_at timestamptz not null);
  create index on sessions (expires_at);
  insert into sessions select n, now() - n * interval '1 day' from generate_series(1, ${expired}) n;
  insert into sessions select -n, now() + interval '1 day' from generate_series(1, ${live}) n;`;

export const sessionsPolicy = (more = "") => `
  sessions:
    table: sessions
    expire: { at: expires_at }
    actions: [delete]
    ${more}`;

/** Two feeds, each with ten old articles and ten new. One old article is starred, and one is cited. */
export const READER = `
  create table feeds (id int primary key, owner text not null);
  create table articles (id int primary key, feed_id int not null references feeds, created_at timestamptz not null);
  create table stars (article_id int not null references articles on delete cascade);
  create table views (article_id int not null references articles on delete cascade);
  create table citations (article_id int not null references articles);
  create index on articles (feed_id, created_at);
  create index on stars (article_id);
  create index on views (article_id);
  create index on citations (article_id);
  insert into feeds values (1, 'ann'), (2, 'bob');
  insert into articles select n, 1 + n % 2, case when n <= 20 then '2001-02-03T04:05Z'::timestamptz + n * interval '1 day' else now() end
    from generate_series(1, 40) n;
  insert into stars values (20);
  insert into citations values (19);
  insert into views select id from articles;`;

export const articlesPolicy = (more = "") => `
  articles:
    table: articles
    age: created_at
    groupBy: feed_id
    tenant: select owner from feeds where feeds.id = articles.feed_id
    expire: { after: 30 days }
    keep: [{ related: stars }]
    actions: [delete]
    ${more}`;
