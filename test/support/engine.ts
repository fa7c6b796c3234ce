import { randomUUID } from "node:crypto";
import { PgDialect } from "drizzle-orm/pg-core";
import { parsePolicyObject } from "../../lib/actions/index.ts";
import { engineOf, newMemory } from "../../lib/engine/engine.ts";
import { plan, restore, run } from "../../lib/index.ts";
import { databaseOn } from "../../lib/postgres/client/database.ts";
import { startRun } from "../../lib/run/produce.ts";
import { inProcess } from "../../lib/run/worker/in-process.ts";
import { createDatabase } from "./database.ts";

export const fileOf = (policy, rest = {}) => ({ version: 1, ...rest, policies: { p: policy } });

/** A database with `schema` in it, and the library aimed at it with one policy, named `p`, beside the keys of `rest`. */
export async function setup(schema: string, rest = {}, { migrated = true } = {}) {
  const db = await createDatabase(schema, { migrated });
  const database = process.env.PGBOUNCER_BIN ? db.url : db.sql;
  const only = (report) => {
    if (report.error) throw report.error;
    return { runId: report.runId, ...report.policies[0] };
  };
  const column = async (query: string) => (await db.sql.unsafe(query).values()).map(([value]) => value);
  const engine = (policy, extras = {}) =>
    engineOf({
      database: databaseOn(db.sql),
      file: parsePolicyObject(fileOf(policy, rest)),
      memory: newMemory(),
      observe: () => {},
      ...extras,
    });

  return {
    ...db,
    column,
    engine,
    ids: (table: string) => column(`select id from ${table} order by id`),
    count: async (from: string) => Number((await column(`select count(*) from ${from}`))[0]),
    run: async (policy, options = {}) =>
      only(await run({ config: fileOf(policy, rest), database, ...options })),
    plan: async (policy, options = {}) =>
      only(await plan({ config: fileOf(policy, rest), database, ...options })),
    restore: async (runId) => only(await restore({ config: { version: 1, policies: {} }, database, runId })),

    /** Runs a policy, and awaits `hook` with the text of each statement of a batch before it is sent. */
    async runWith(policy, hook, { handlers, ...request } = {}) {
      const real = databaseOn(db.sql);
      const transaction = (work, options) =>
        real.transaction((tx) => {
          // Statements that are made together must stay in their order.
          let last = Promise.resolve();
          const hooked = (send) => (query) => {
            const ready = last.then(() => hook(new PgDialect().sqlToQuery(query).sql));
            last = ready.catch(() => {});
            return ready.then(() => send(query));
          };
          if (options?.statementTimeoutMs)
            Object.assign(tx, { rows: hooked(tx.rows), affect: hooked(tx.affect) });
          return work(tx);
        }, options);
      return only(
        await startRun(
          inProcess(engine(policy, { database: { transaction }, memory: newMemory(handlers) }), {}),
          {
            trigger: "test",
            ...request,
          },
        ),
      );
    },

    /** Every row of every table of the application, as text. */
    async snapshot() {
      const tables =
        await column(`select case relkind when 'r' then 'only ' else '' end || oid::regclass from pg_class
        where relkind in ('r', 'p') and not relispartition
          and relnamespace::regnamespace::text !~ '^(pg_|information_schema|retention)' order by 1`);
      const rows = {};
      for (const table of tables)
        rows[table.replace("only ", "")] = await column(`select (t.*)::text from ${table} t order by 1`);
      return rows;
    },

    /** The URL of a new role. `:role` in `grants` is its name. */
    async role(grants: string) {
      const name = `role_${randomUUID().slice(0, 8)}`;
      // The role makes its own schema, unless some run has used this one.
      if (migrated && (await column("select from retention.runs").catch(() => [0])).length === 0)
        await db.sql`drop schema retention cascade`;
      await db.sql.unsafe(`create role ${name} login; grant create on database ${db.name} to ${name};
        ${grants.replaceAll(":role", name)}`);
      return Object.assign(new URL(db.url), { username: name }).href;
    },
  };
}

/** `items (id, at)`, in which the first `old` rows are 100 days old, and the next `young` rows one day. */
export const items = (old: number, young = 0, columns = "") => `
  create table items (id int primary key, at timestamptz ${columns && `, ${columns}`});
  insert into items (id, at)
  select n, now() - case when n <= ${old} then interval '100 days' else interval '1 day' end + n * interval '1 ms'
  from generate_series(1, ${old + young}) n;`;

/** Columns under the names that the engine's own SQL uses. They must never be taken for its own. */
export const OUR_NAMES =
  "id key name root oid tid n link before after date due position values container pending cutoff twin"
    .split(" ")
    .map((name) => `_${name} int`)
    .join(", ");

export const oldItems = { table: "items", age: "at", expire: { after: "30 days" }, actions: ["delete"] };

export const range = (from: number, to: number) =>
  Array.from({ length: to - from + 1 }, (_, index) => from + index);
