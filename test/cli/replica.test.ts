import { writeFileSync } from "node:fs";
import { join } from "node:path";
import postgres from "postgres";
import { startPostgres } from "../../local/postgres.ts";
import { articlesPolicy, invoke, newFolder, READER } from "./project.ts";

test("plan, check, status and stats work on a standby, where run fails", async () => {
  const server = await startPostgres();
  const sql = postgres(server.url, { max: 1 });
  try {
    const config = join(newFolder(), "retention.yaml");
    writeFileSync(config, `policies:${articlesPolicy()}`);
    const cli = (...argv) => invoke([...argv, "--json", "--config", config, "--database-url", server.url]);
    await sql.unsafe(READER);
    await cli("run", "--tenant", "ann");

    await sql.unsafe("copy (select where false) to program 'touch standby.signal'");
    await server.restart();
    expect(await cli("run")).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/read-only, as a replica is/),
    });

    expect(await cli("plan")).toMatchObject({ code: 0, json: { policies: [{ rows: 9, blocked: 1 }] } });
    expect(await cli("check")).toMatchObject({ code: 0, json: { ok: true } });
    expect(await cli("status")).toMatchObject({ code: 0, json: { runs: [{ tenant: "ann" }] } });
    expect(await cli("stats")).toMatchObject({ code: 0, json: { total: { rows: 9 } } });
  } finally {
    await sql.end();
    await server.stop();
  }
});
