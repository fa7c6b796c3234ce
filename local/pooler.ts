import { spawn } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import postgres from "postgres";
import { freePort } from "./listen.ts";
import { SERVER_USER } from "./postgres.ts";
import { createScratch } from "./scratch.ts";

/** With `PGBOUNCER_BIN`, puts PgBouncer in transaction mode before the server at `url`. Otherwise the URL is the server's own. */
export async function throughPooler(url: string): Promise<{ url: string; stop(): Promise<void> }> {
  const program = process.env.PGBOUNCER_BIN;
  if (!program) return { url, stop: async () => {} };
  const [server, pooled] = [new URL(url), new URL(url)];
  pooled.port = String(await freePort());
  const scratch = createScratch(["sh", "-c", 'kill -9 "$(cat pid)"'], SERVER_USER);
  writeFileSync(join(scratch.path, "users"), '"postgres" ""\n');
  writeFileSync(
    join(scratch.path, "pgbouncer.ini"),
    `[databases]
* = host=${server.hostname} port=${server.port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = ${pooled.port}
unix_socket_dir =
auth_type = trust
auth_file = users
pidfile = pid
pool_mode = transaction
server_round_robin = 1
server_login_retry = 0.1
max_client_conn = 500
`,
  );
  spawn(program, ["pgbouncer.ini"], { ...SERVER_USER, cwd: scratch.path, stdio: "ignore" }).unref();
  for (let tries = 0; ; tries++) {
    const client = postgres(pooled.href, { prepare: false });
    const error = await client`select`.then(
      () => undefined,
      (thrown: unknown) => thrown,
    );
    await client.end();
    if (!error) return { url: pooled.href, stop: scratch.remove };
    if (tries === 50) throw error;
    await sleep(100);
  }
}
