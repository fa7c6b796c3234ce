import { execFile } from "node:child_process";
import { appendFile, chmod, chown, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";
import { createCertificates } from "./certificates.ts";
import { freePort } from "./listen.ts";
import { postgresBin } from "./postgres-bin.ts";
import { createScratch } from "./scratch.ts";

export interface PostgresOptions {
  /** Lines of postgresql.conf. */
  settings?: Record<string, string | number>;
  /** Waits for the disk as a production server does. Without it a commit still survives `restart`. */
  durable?: boolean;
  /** Accepts only TLS connections, with a certificate from a new authority. */
  tls?: boolean;
  /** The superuser's. With it every role needs one; without it none does. */
  password?: string;
  /** The URL of a server to copy, and then to follow by streaming replication. */
  standbyOf?: string;
}

export interface LocalPostgres {
  /** The superuser's, to the database `postgres`. */
  url: string;
  /** The folder of psql, pgbench and the server. */
  bin: string;
  /** With `tls`, the path of the authority's certificate. */
  ca?: string;
  /** `immediate` is a crash: the server recovers from its log. */
  restart(mode?: "fast" | "immediate"): Promise<void>;
  stop(): Promise<void>;
}

/** PostgreSQL refuses to run as root, so root's server runs as nobody. */
export const SERVER_USER = process.getuid?.() === 0 ? { uid: 65534, gid: 65534 } : undefined;
const NOT_DURABLE = { fsync: "off", full_page_writes: "off" };
const PORT_ATTEMPTS = 3;

/** A private cluster on the loopback address. It stops, and its files go, when this process ends. */
export async function startPostgres(options: PostgresOptions = {}): Promise<LocalPostgres> {
  const bin = postgresBin();
  const scratch = createScratch([join(bin, "pg_ctl"), "stop", "-D", "data", "-m", "immediate"], SERVER_USER);
  const folder = scratch.path;
  const run: Run = (program, ...args) =>
    promisify(execFile)(join(bin, program), [...args, "-D", "data"], {
      ...SERVER_USER,
      cwd: folder,
      // The caller's PG* variables and locale are for another server.
      env: { PATH: process.env.PATH, LC_ALL: "C" },
    });

  try {
    const ca = await createCluster(folder, run, options);
    const url = new URL(`postgres://postgres@127.0.0.1:${await startOnFreePort(folder, run)}/postgres`);
    url.password = encodeURIComponent(options.password ?? "");
    return {
      url: url.href,
      bin,
      ca,
      restart: async (mode = "fast") => void (await run("pg_ctl", "restart", "-l", "log", "-m", mode)),
      stop: scratch.remove,
    };
  } catch (error) {
    await scratch.remove();
    throw error;
  }
}

type Run = (program: string, ...args: string[]) => Promise<unknown>;

async function createCluster(
  folder: string,
  run: Run,
  options: PostgresOptions,
): Promise<string | undefined> {
  const { password, tls, durable, settings, standbyOf } = options;
  if (password) await writeFile(join(folder, "password"), password, { mode: 0o644 });
  const login = ["-U", "postgres", ...(password ? ["--pwfile=password"] : [])];
  if (standbyOf) await run("pg_basebackup", "-d", standbyOf, "-R", "--checkpoint=fast", "--no-sync");
  else await run("initdb", "-E", "UTF8", "--locale=C", "--no-sync", ...login);
  await writeFile(
    join(folder, "data/pg_hba.conf"),
    ["all", "replication"]
      .map(
        (to) =>
          `${tls ? "hostssl" : "host"} ${to} all 127.0.0.1/32 ${password ? "scram-sha-256" : "trust"}\n`,
      )
      .join(""),
  );
  await configure(folder, {
    listen_addresses: "127.0.0.1",
    unix_socket_directories: "",
    ...(durable ? {} : NOT_DURABLE),
    ...settings,
  });
  return tls ? enableTls(folder) : undefined;
}

async function enableTls(folder: string): Promise<string> {
  const { ca, certificate, key } = await createCertificates(folder);
  await chmod(key, 0o600);
  if (SERVER_USER) {
    for (const file of [key, certificate]) await chown(file, SERVER_USER.uid, SERVER_USER.gid);
  }
  await configure(folder, { ssl: "on", ssl_cert_file: certificate, ssl_key_file: key });
  return ca;
}

/** Another process may take a free port before the server binds it. */
async function startOnFreePort(folder: string, run: Run, attempt = 1): Promise<number> {
  const port = await freePort();
  await configure(folder, { port });
  try {
    await run("pg_ctl", "start", "-l", "log");
    return port;
  } catch (cause) {
    const log = await readFile(join(folder, "log"), "utf8");
    if (log.includes("could not bind") && attempt < PORT_ATTEMPTS)
      return startOnFreePort(folder, run, attempt + 1);
    throw new Error(`PostgreSQL did not start:\n${log}`, { cause });
  }
}

function configure(folder: string, settings: Record<string, string | number>): Promise<void> {
  const lines = Object.entries(settings).map(
    ([name, value]) => `${name} = '${`${value}`.replaceAll("'", "''")}'\n`,
  );
  return appendFile(join(folder, "data/postgresql.conf"), lines.join(""));
}
