import { createRequire } from "node:module";
import { migrate } from "../../lib/index.ts";
import { databaseOn } from "../../lib/postgres/client/database.ts";
import { applyMigrations, migrationSql } from "../../lib/state/migrate.ts";
import { MIGRATIONS } from "../../lib/state/migrations/index.ts";
import * as schema from "../../lib/state/schema.ts";
import { items, oldItems, setup } from "../support/engine.ts";

const shapeOf = (db) =>
  db.column(`select * from (
    select concat_ws(' ', table_name, column_name, udt_name, is_nullable, column_default, identity_generation)
    from information_schema.columns where table_schema = 'retention'
    union select indexdef from pg_indexes where schemaname = 'retention'
    union select conrelid::regclass || ' ' || pg_get_constraintdef(oid) from pg_constraint
    where connamespace = 'retention'::regnamespace) as shape (line) where line !~ 'migrations' order by 1`);

const unmigrated = (schema = "") => setup(schema, {}, { migrated: false });

test("the migrations, applied or printed, build what the drizzle schema describes", async () => {
  const { generateDrizzleJson, generateMigration } = createRequire(import.meta.url)("drizzle-kit/api");
  const statements = await generateMigration(generateDrizzleJson({}), generateDrizzleJson({ ...schema }));
  const described = await shapeOf(await unmigrated(`create schema retention; ${statements.join("\n")}`));
  expect(described.length).toBeGreaterThan(50);

  const [applied, printed] = [await unmigrated(), await unmigrated(migrationSql())];
  await migrate({ database: applied.sql });
  expect(await shapeOf(applied)).toEqual(described);
  expect(await shapeOf(printed)).toEqual(described);
  expect(await migrate({ database: printed.sql })).toEqual({ applied: [] });
});

test("of several that migrate at once, one does", async () => {
  const db = await unmigrated();
  const results = await Promise.all([1, 2, 3].map(() => migrate({ database: db.sql })));
  expect(results.flatMap(({ applied }) => applied)).toEqual(MIGRATIONS.map(({ name }) => name));
});

test("older code runs beside an additive migration, and refuses any other, which only `migrate` applies", async () => {
  const db = await setup(items(1));
  const apply = (which, ...later) =>
    databaseOn(db.sql).transaction((tx) => applyMigrations(tx, which, [...MIGRATIONS, ...later]));
  const additive = { name: "add", additive: true, statements: ["alter table retention.runs add note text"] };
  const breaking = { name: "break", additive: false, statements: ["alter table retention.runs drop note"] };

  await apply("additive", additive);
  expect(await db.run(oldItems)).toMatchObject({ status: "done", rows: 1 });
  await expect(apply("additive", additive, breaking)).rejects.toThrow(/pg-retention migrate/);
  expect(await apply("all", additive, breaking)).toEqual(["break"]);
  await expect(db.run(oldItems)).rejects.toThrow(/later release/);
});
