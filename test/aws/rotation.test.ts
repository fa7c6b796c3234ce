import { randomUUID } from "node:crypto";
import { migrate, run } from "../../lib/index.ts";
import { createDatabase } from "../support/database.ts";

const config = {
  policies: { sessions: { table: "sessions", expire: { at: "at" }, actions: ["delete"], undo: "1 day" } },
};

/** The two users of Secrets Manager's alternating rotation, as it makes them. */
async function rotatingUsers(setup) {
  const app = `app_${randomUUID().slice(0, 8)}`;
  const { name, url, sql } = await createDatabase(`
    create role ${app} login; create role ${app}_clone login in role ${app};
    create table sessions (id int primary key, at timestamptz); alter table sessions owner to ${app}`);
  await sql.unsafe(setup(app, name));
  const as = (username) => Object.assign(new URL(url), { username }).href;
  return { sql, app: as(app), clone: as(`${app}_clone`) };
}

test.each([
  ["makes the schema", (app, name) => `grant create on database ${name} to ${app}`],
  ["is given one", (app) => `create schema retention; grant all on schema retention to ${app}`],
])("where the clone %s, both users can run", async (_, setup) => {
  const { sql, app, clone } = await rotatingUsers(setup);
  await migrate({ database: clone });

  for (const database of [app, clone]) {
    await sql`insert into sessions values (1, '2020-01-01')`;
    expect((await run({ config, database })).policies).toMatchObject([{ status: "done", rows: 1 }]);
  }
});

test("a schema that only the clone may use is still migrated", async () => {
  const { clone } = await rotatingUsers(
    (app) => `create schema retention; grant all on schema retention to ${app}_clone`,
  );

  expect((await migrate({ database: clone })).applied).toContain("0001-initial");
});
