import { writeFileSync } from "node:fs";
import { join } from "node:path";
import postgres from "postgres";
import { migrate } from "../../lib/commands/migrate.ts";
import { databaseOn } from "../../lib/postgres/client/database.ts";
import { MIGRATIONS } from "../../lib/state/migrations/index.ts";
import { startPostgres } from "../../local/postgres.ts";
import { until } from "../support/until.ts";
import { createProject, invoke, newFolder, sessions, sessionsPolicy } from "./project.ts";

const EVERYTHING = "create publication everything for all tables";
const released = MIGRATIONS.length;
const upgrade = () =>
  MIGRATIONS.push({
    name: "9999-note",
    additive: true,
    statements: ["ALTER TABLE retention.run_policies ADD COLUMN note text"],
  });
afterEach(() => void MIGRATIONS.splice(released));

/** The SQL that a refusal tells its reader to run on the subscribers. */
const advised = async ({ stderr }) => (await invoke(/migrate --print .*/.exec(stderr)[0].split(" "))).stdout;

test("only migrate creates the schema under a publication of all tables", async () => {
  const { cli, count } = await createProject(`${sessions(5, 5)} ${EVERYTHING}`, sessionsPolicy());
  for (const command of ["check", "run", "pause", "resume"]) {
    expect(await cli(command)).toMatchObject({
      code: 2,
      stderr: expect.stringMatching(/"everything".*--from 0001-initial.*pg-retention migrate\n.*REFRESH/s),
    });
  }
  expect((await cli("plan")).code).toBe(0);
  expect(await count("pg_namespace where nspname = 'retention'")).toBe(0);

  expect((await cli("migrate")).stdout).toContain("REFRESH PUBLICATION");
  for (const command of ["check", "run"]) expect((await cli(command)).code).toBe(0);
  expect(await count("sessions")).toBe(5);
});

test.each([
  ["all tables", 2],
  ["table retention.run_policies", 2],
  ["table sessions", 0],
])("with a publication for %s, commands that would upgrade exit %d", async (scope, code) => {
  const { cli, sql, count } = await createProject(sessions(5, 5), sessionsPolicy("undo: 1 day"));
  const { runId } = (await cli("run", "--json")).json;
  await sql.unsafe(`create publication feed for ${scope}`);
  upgrade();

  for (const argv of [["check"], ["run"], ["restore", runId], ["pause"], ["resume"]]) {
    expect(await cli(...argv)).toMatchObject({ code, stderr: expect.stringMatching(code ? /"feed"/ : /^$/) });
  }
  expect((await cli("approve", runId)).stderr.includes("--from 9999-note")).toBe(code === 2);
  expect(await count("retention.migrations")).toBe(code ? released : released + 1);
});

test("a publication of the schema counts while it is still empty, and one of another schema does not", async () => {
  const { cli, sql, count } = await createProject(
    `${sessions(5, 5)} create schema retention`,
    sessionsPolicy(),
  );
  const hasSchemaPublications = await count("pg_class where relname = 'pg_publication_namespace'");
  if (hasSchemaPublications) await sql`create publication theirs for tables in schema public`;
  expect((await cli("check")).code).toBe(0);
  if (!hasSchemaPublications) return;

  await sql`create publication ours for tables in schema retention`;
  expect(await cli("run")).toMatchObject({ code: 2, stderr: expect.stringContaining('publication "ours".') });
});

test("check tells a role that may not create the schema of both obstacles", async () => {
  const project = await createProject(`${sessions(5, 5)} ${EVERYTHING}`, sessionsPolicy());
  const cli = await project.asRole("grant all on sessions to ROLE");
  expect((await cli("check")).stderr).toMatch(/GRANT CREATE.*"everything"/s);
  await project.cli("migrate");
  expect((await cli("check")).stderr).toContain("GRANT USAGE");
});

test("a deployment migrates no further than its subscribers have", async () => {
  const { sql } = await createProject(EVERYTHING);
  const deploy = (subscribersMigratedTo) => migrate(databaseOn(sql), { subscribersMigratedTo });
  const last = MIGRATIONS.at(-1).name;

  await expect(deploy(undefined)).rejects.toThrow(`subscribersMigratedTo: "${last}"`);
  expect((await deploy(last)).applied).toHaveLength(released);
  expect(await deploy(undefined)).toEqual({ applied: [] });
  upgrade();
  await expect(deploy(last)).rejects.toMatchObject({ kind: "refused" });
  expect(await deploy("9999-note")).toEqual({ applied: ["9999-note"] });
});

test("every table of ours has a replica identity, without which a published one cannot be updated", async () => {
  const { cli, sql } = await createProject("");
  await cli("migrate");
  const tables = await sql`
    select relname, pg_get_replica_identity_index(oid) is not null as identified
    from pg_class where relnamespace = 'retention'::regnamespace and relkind = 'r'`;
  expect(tables.length).toBeGreaterThan(9);
  expect(tables.filter(({ identified }) => !identified)).toEqual([]);
});

test("--print --from upgrades by hand, and neither new flag ever migrates", async () => {
  const { cli, connect, count } = await createProject("");
  await cli("migrate");
  upgrade();
  for (const flags of [["--subscriber"], ["--from", "9999-note"], ["--print", "--from", "9999"]]) {
    expect((await cli("migrate", ...flags)).code).toBe(2);
  }
  expect(await count("retention.migrations")).toBe(released);

  await connect({ max: 1 }).unsafe((await cli("migrate", "--print", "--from", "9999-note")).stdout);
  expect((await cli("migrate", "--json")).json.applied).toEqual([]);
});

test("a real subscriber keeps up through the advised steps, at the first run and at an upgrade", async () => {
  const servers = await Promise.all([1, 2].map(() => startPostgres({ settings: { wal_level: "logical" } })));
  const [publisher, subscriber] = servers.map(({ url }) => postgres(url, { max: 1, onnotice: () => {} }));
  try {
    const config = join(newFolder(), "retention.yaml");
    writeFileSync(config, `policies:${sessionsPolicy("undo: 1 day")}`);
    const cli = (...argv) => invoke([...argv, "--config", config, "--database-url", servers[0].url]);
    const state = async (sql) =>
      JSON.stringify(
        await sql`select (select count(*) from sessions), (select count(*) from retention.undo_chunks, unnest(roots)),
          (select count(*) from retention.run_policies), (select count(*) from retention.migrations)`.values(),
      );
    async function followAdvice() {
      await subscriber.unsafe(await advised(await cli("run")));
      expect((await cli("migrate")).code).toBe(0);
      await subscriber`alter subscription copy refresh publication`;
      expect((await cli("run")).code).toBe(0);
      await until(async () => (await state(subscriber)) === (await state(publisher)));
    }
    await publisher.unsafe(`${sessions(5, 5)} ${EVERYTHING}`);
    await subscriber.unsafe(sessions(0, 0));
    await subscriber.unsafe(`create subscription copy connection '${servers[0].url}' publication everything`);

    await followAdvice();
    expect(await state(subscriber)).toBe(`[["5","5","1","${released}"]]`);

    upgrade();
    await publisher`update sessions set expires_at = '2020-01-01' where id = -1`;
    await followAdvice();
    expect(await state(subscriber)).toBe(`[["4","6","2","${released + 1}"]]`);
  } finally {
    await Promise.all([publisher.end(), subscriber.end()]);
    await Promise.all(servers.map((server) => server.stop()));
  }
}, 120_000);
