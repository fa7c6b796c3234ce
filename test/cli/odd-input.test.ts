import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, beforeEach, describe, expect, test } from "@jest/globals";
import { parse } from "yaml";
import { parsePolicyText } from "../../lib/actions/index.ts";
import { loadDotenv } from "../../lib/cli/dotenv.ts";
import { run } from "../../lib/index.ts";
import { fileOf, items, oldItems, setup } from "../support/engine.ts";
import { checked, saying } from "../support/guarantees.ts";
import { createProject, invoke, newFolder, sessions, sessionsPolicy } from "./project.ts";

test.each([
  ["schema", `My's "\\ Shop`],
  ["currentSchema", `"My's ""\\ Shop",public`],
])("a URL's %s decides which table a bare name means", async (parameter, value) => {
  const shop = `"My's ""\\ Shop"`;
  const db = await setup(`${items(3)} create schema ${shop}; set search_path = ${shop}; ${items(2, 1)}`);

  const result = await db.run(oldItems, { database: `${db.url}?${parameter}=${encodeURIComponent(value)}` });

  expect(result).toMatchObject({ status: "done", rows: 2 });
  expect([await db.ids("public.items"), await db.ids(`${shop}.items`)]).toEqual([[1, 2, 3], [3]]);
});

test("epochs in microseconds and nanoseconds expire on time, and a wrong unit takes nothing", async () => {
  const db = await setup(`${items(2, 2, "us bigint, ns bigint")}
    update items set us = extract(epoch from at) * 1e6, ns = extract(epoch from at) * 1e9;
    insert into items values (5, null, 0, 0)`);
  const by = (column, unit, after = "30 days") => ({ ...oldItems, age: { column, unit }, expire: { after } });

  expect(await db.plan(by("us", "microseconds"))).toMatchObject({ rows: 2 });
  expect(await db.plan(by("ns", "ns", "1000 years"))).toMatchObject({ status: "done", rows: 0 });
  expect(await db.run(by("us", "nanoseconds"))).toMatchObject({ status: "done", rows: 0 });
  expect(await checked(db, by("ns", "us"), "warning")).toContainEqual(saying(/look like nanoseconds/));
  await db.run(by("ns", "nanoseconds"));
  expect(await db.ids("items")).toEqual([3, 4, 5]);
});

test.each(["seenAt", "uid"])("the { sql } that the refusal of %s suggests works", async (age) => {
  const db = await setup(`${items(1, 1, '"seenAt" text, uid uuid')}
    update items set "seenAt" = at,
      uid = rpad(lpad(to_hex((extract(epoch from at) * 1000)::bigint), 12, '0'), 32, '7')::uuid`);

  const [refusal] = await checked(db, { ...oldItems, age }, "error");
  await db.run({ ...oldItems, age: parse(refusal.match(/\{ sql: .* \}/)[0]) });

  expect(await db.ids("items")).toEqual([2]);
});

describe("with no URL", () => {
  const environment = { ...process.env };
  beforeEach(() => {
    const others = Object.entries(environment).filter(([name]) => !/^(PG|DATABASE_URL)/.test(name));
    process.env = { ...Object.fromEntries(others), PGHOST: newFolder(), PGPORT: "1" };
  });
  afterEach(() => {
    process.env = environment;
  });

  test("a connection that fails names the variables that are missing", async () => {
    const missing = /DATABASE_URL is not set, nor PGUSER or PGDATABASE/;
    const config = fileOf(oldItems);

    expect(await invoke(["stats"])).toMatchObject({ code: 1, stderr: saying(missing) });
    expect((await run({ config })).error).toMatchObject({ kind: "throttled", message: saying(missing) });
    expect((await run({ config, database: `host=${newFolder()}` })).error.message).not.toMatch(
      "DATABASE_URL",
    );
  });

  test("--dotenv supplies it, yields to the environment, and is carried into hints", async () => {
    const { url, config } = await createProject(sessions(2, 1), sessionsPolicy());
    const file = join(newFolder(), ".env");
    const plan = (env = {}) => invoke(["plan", "--config", config, "--dotenv", file], { env });

    expect(await plan()).toMatchObject({ code: 2, stderr: saying(/\.env does not exist/) });
    for (const encoding of ["utf8", "utf16le"]) {
      writeFileSync(file, `\ufeffDATABASE_URL="${url}"\r\n# The shop\r\n`, encoding);
      expect(await plan()).toMatchObject({ code: 0, stdout: saying(`run --config .* --dotenv ${file}`) });
    }
    expect((await plan({ DATABASE_URL: `${url}_other` })).stderr).toMatch('_other" does not exist');
  });

  test.each([
    ["a line of spaces", "A=1\n   \nDATABASE_URL=shop\n"],
    ["an indented comment", "A=1\n  # The shop\nDATABASE_URL=shop\n"],
    ["a carriage return alone", "A=1\rDATABASE_URL=shop\r"],
    ["a line with no value", "A=1\nB\nexport DATABASE_URL='shop' # The shop"],
  ])("--dotenv reads the variable that follows %s", (_, text) => {
    const [file, env] = [join(newFolder(), ".env"), {}];
    writeFileSync(file, text);

    loadDotenv(file, env);

    expect(env).toEqual({ A: "1", DATABASE_URL: "shop" });
  });
});

test("@daily without its quotes is told what YAML needs", () => {
  expect(() => parsePolicyText("schedule: @daily\npolicies: {}")).toThrow('needs quotes, as in "@daily"');
});
