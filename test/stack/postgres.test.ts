import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import postgres from "postgres";
import { startPostgres } from "../../local/postgres.ts";
import { createDatabase } from "../support/database.ts";
import { until } from "../support/until.ts";

async function query(url, text, options = {}) {
  const sql = postgres(url, { max: 1, ...options });
  return sql.unsafe(text).finally(() => sql.end());
}

test.each(["SIGINT", "SIGKILL"])("%s to its process group leaves no server and no folder", async (signal) => {
  const script = `
    const { startPostgres } = await import("./local/postgres.ts");
    console.log((await startPostgres()).url);
    process.stdin.resume();`;
  const owner = spawn(process.execPath, ["--import=tsx", "--input-type=module", "-e", script], {
    detached: true,
    stdio: ["pipe", "pipe", "inherit"],
  });
  const [url] = await once(createInterface(owner.stdout), "line");
  const [{ data_directory }] = await query(url, "show data_directory");

  process.kill(-owner.pid, signal);

  await until(() => !existsSync(data_directory));
  await expect(query(url, "select 1")).rejects.toMatchObject({ code: "ECONNREFUSED" });
});

test("a server with TLS and a password demands both, and keeps its rows through a crash", async () => {
  const server = await startPostgres({ tls: true, password: "p@ss/word" });
  try {
    const tls = { ssl: { ca: readFileSync(server.ca) } };
    await query(server.url, "create table kept as select 1 as id", tls);
    await server.restart("immediate");

    expect(await query(server.url, "table kept", tls)).toEqual([{ id: 1 }]);
    await expect(query(server.url, "select 1")).rejects.toMatchObject({ code: "28000" });
    await expect(query(server.url, "select 1", { ...tls, password: "x" })).rejects.toMatchObject({
      code: "28P01",
    });
  } finally {
    await server.stop();
  }
});

test("each test database is its own", async () => {
  const first = await createDatabase("create table only_here (id int)");
  const second = await createDatabase();

  expect(await first.sql`table only_here`).toEqual([]);
  await expect(second.sql`table only_here`).rejects.toMatchObject({ code: "42P01" });
});
