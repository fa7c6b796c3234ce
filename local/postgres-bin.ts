import { spawnSync } from "node:child_process";
import { existsSync, readdirSync, realpathSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, dirname, join } from "node:path";

const PROGRAMS = ["initdb", "pg_ctl", "postgres"];
const isRoot = process.getuid?.() === 0;

/** Root's server runs as another user, who cannot read root's home. */
const CACHE = join(
  isRoot ? "/var/cache" : (process.env.XDG_CACHE_HOME ?? join(homedir(), ".cache")),
  "pg-retention/postgresql",
);

/** The folder that holds the PostgreSQL server: `POSTGRES_BIN`, else the one installed, else a new one. */
export function postgresBin(): string {
  const chosen = process.env.POSTGRES_BIN;
  if (!chosen) return candidates().find(holdsServer) ?? install();
  if (holdsServer(chosen)) return chosen;
  throw new Error(`POSTGRES_BIN is ${chosen}, which does not hold ${PROGRAMS.join(", ")}.`);
}

function holdsServer(folder: string): boolean {
  return PROGRAMS.every((program) => existsSync(join(folder, program)));
}

function candidates(): string[] {
  const initdb = onPath("initdb");
  const pgConfig = onPath("pg_config");
  return [
    ...(initdb ? [dirname(realpathSync(initdb))] : []),
    ...(pgConfig ? [spawnSync(pgConfig, ["--bindir"], { encoding: "utf8" }).stdout.trim()] : []),
    ...versionsIn("/usr/lib/postgresql", /^\d+$/),
    ...versionsIn("/usr", /^pgsql-/),
    ...versionsIn("/opt/homebrew/opt", /^postgresql/),
    ...versionsIn("/usr/local/opt", /^postgresql/),
    join(CACHE, "bin"),
  ];
}

function onPath(program: string): string | undefined {
  return (process.env.PATH ?? "")
    .split(delimiter)
    .map((folder) => join(folder, program))
    .find(existsSync);
}

/** Newest first. */
function versionsIn(parent: string, pattern: RegExp): string[] {
  if (!existsSync(parent)) return [];
  return readdirSync(parent)
    .filter((name) => pattern.test(name))
    .sort((a, b) => b.localeCompare(a, "en", { numeric: true }))
    .map((name) => join(parent, name, "bin"));
}

function install(): string {
  for (const command of installers()) {
    console.error(`PostgreSQL is not installed. Getting it with: ${command.join(" ")}`);
    const [program, ...args] = command;
    spawnSync(program, args, { stdio: ["ignore", process.stderr, process.stderr] });
    const found = candidates().find(holdsServer);
    if (found) return found;
  }
  const line =
    process.platform === "darwin" ? "brew install postgresql@18" : "sudo apt-get install postgresql";
  throw new Error(`PostgreSQL is not installed. Run this, or set POSTGRES_BIN to its folder:\n  ${line}`);
}

type Command = [string, ...string[]];

/** Those that this machine has, beginning with the ones that leave the system as it is. */
function installers(): Command[] {
  const conda = ["create", "-qy", "-p", CACHE, "--override-channels", "-c", "conda-forge", "postgresql"];
  const commands: Command[] = [
    ["micromamba", ...conda],
    ["mamba", ...conda],
    ["conda", ...conda],
    ["brew", "install", "postgresql@18"],
  ];
  if (isRoot && onPath("apt-get")) {
    commands.push([
      "sh",
      "-c",
      "apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y postgresql",
    ]);
  }
  return commands.filter(([program]) => onPath(program));
}
