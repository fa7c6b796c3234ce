// Installs the package as a stranger would, from a tarball and from a git URL, and uses each of its parts.
// The git URL sees only what is committed.
import assert from "node:assert/strict";
import { execFile, execFileSync } from "node:child_process";
import { cpSync, existsSync, readdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { pathToFileURL } from "node:url";
import { promisify } from "node:util";
import postgres from "postgres";
import { startAws } from "../local/aws.ts";
import { goOffline } from "../local/offline.ts";
import { startPostgres } from "../local/postgres.ts";
import { createScratch } from "../local/scratch.ts";
import { ROOT } from "./bundles.ts";

const SHIPPED = [
  "CHANGELOG.md",
  "LICENSE",
  "README.md",
  "dist",
  "docs",
  "examples",
  "node_modules",
  "package.json",
  "retention.schema.json",
];
const readJson = (...path: string[]) => JSON.parse(readFileSync(join(...path), "utf8"));
const { devDependencies, peerDependencies } = readJson(ROOT, "package.json");

const scratch = createScratch();
const aws = await startAws();
goOffline(aws.endpoint);
const server = await startPostgres();
const sql = postgres(server.url, { onnotice: () => {} });

/** A stranger's project: a policy file, a script that calls the library, and a CDK app. */
class Project {
  readonly folder: string;

  constructor(name: string) {
    this.folder = join(scratch.path, name);
    cpSync(join(ROOT, "scripts/consumer"), this.folder, { recursive: true });
    writeFileSync(join(this.folder, "package.json"), "{}");
  }

  get options(): { cwd: string; env: NodeJS.ProcessEnv } {
    return { cwd: this.folder, env: { ...process.env, DATABASE_URL: server.url } };
  }

  run(program: string, ...args: string[]): string {
    return execFileSync(program, args, { ...this.options, encoding: "utf8", stdio: "pipe" });
  }

  install(...packages: string[]): void {
    this.run("npm", "install", "--prefer-offline", "--no-audit", "--no-fund", "--engine-strict", ...packages);
  }

  compile(file: string): void {
    const nodeTypes = ["--types", "node", "--typeRoots", join(ROOT, "node_modules/@types")];
    const options = ["--strict", "--module", "nodenext", ...nodeTypes];
    this.run(join(ROOT, "node_modules/.bin/tsc"), ...options, file);
  }
}

const ours = (name: string): string => `${name}@${devDependencies[name]}`;

/** Gives `work` three expired sessions and two live ones, and sees that it leaves the two. */
async function cleaningUp<T>(work: () => T): Promise<T> {
  await sql`drop table if exists sessions`;
  await sql`
    create table sessions as
    select id, now() + (id - 3.5) * interval '1 day' as expires_at from generate_series(1, 5) as id`;
  const result = work();
  assert.deepEqual((await sql`select id from sessions order by id`.values()).flat(), [4, 5]);
  return result;
}

function checkContents({ folder }: Project): void {
  const installed = join(folder, "node_modules/pg-retention");
  assert.deepEqual(
    readdirSync(installed).filter((name) => !SHIPPED.includes(name)),
    [],
  );
  assert.ok(readJson(installed, "retention.schema.json").properties.policies);
  for (const peer of Object.keys(peerDependencies)) {
    assert.ok(!existsSync(join(folder, "node_modules", peer)), `${peer} was installed unasked.`);
  }
}

async function checkCommand(project: Project): Promise<void> {
  const output = await cleaningUp(() => project.run("node_modules/.bin/pg-retention", "run", "--json"));
  assert.equal(JSON.parse(output).policies[0].rows, 3);
}

/** Runs with the AWS SDK out of reach, since a file of database-only policies must not load it. */
async function checkLibrary(project: Project): Promise<void> {
  project.compile("library.mts");
  const chunks = join(project.folder, "node_modules/pg-retention/dist/chunks");
  const sdk = readdirSync(chunks)
    .map((name) => join(chunks, name))
    .filter((path) => /^\/\/ node_modules\/@(aws|smithy)/m.test(readFileSync(path, "utf8")));
  assert.notEqual(sdk.length, 0);
  for (const path of sdk) renameSync(path, `${path}-hidden`);
  const output = await cleaningUp(() => project.run(process.execPath, "library.mjs"));
  for (const path of sdk) renameSync(`${path}-hidden`, path);
  assert.deepEqual(JSON.parse(output), { ok: true, rows: 3 });
}

async function checkBundledSdk(project: Project): Promise<void> {
  const bucket = aws.s3.createBucket(basename(project.folder));
  bucket.put("old", "new");
  await sql`drop table if exists uploads`;
  await sql`create table uploads (key text primary key, expires_at timestamptz)`;
  await sql`insert into uploads values ('old', '2020-01-01'), ('new', 'infinity')`;
  project.compile("objects.mts");
  // The stand-in for S3 is in this process, which must be free to answer.
  await promisify(execFile)(process.execPath, ["objects.mjs", basename(project.folder)], project.options);
  assert.deepEqual(bucket.keys(), ["new"]);
}

function checkConstruct(project: Project): void {
  project.install(...Object.keys(peerDependencies).map(ours));
  project.compile("app.mts");
  project.run(process.execPath, "app.mjs");
  const out = join(project.folder, "cdk.out");
  const assets = readdirSync(out).filter((name) => name.startsWith("asset."));
  const handlers = assets.filter((asset) => existsSync(join(out, asset, "index.mjs")));
  assert.equal(handlers.length, readdirSync(join(ROOT, "lambdas")).length);
}

/** As the tests of a new CDK app would load it. */
function checkCommonJs(project: Project): void {
  project.compile("app.test.cts");
  const config = JSON.stringify({ rootDir: project.folder, testMatch: ["**/*.test.cjs"], transform: {} });
  project.run(join(ROOT, "node_modules/.bin/jest"), "--config", config);
}

function pack(): string {
  const args = ["pack", "--silent", "--pack-destination", scratch.path];
  return join(scratch.path, execFileSync("npm", args, { cwd: ROOT, encoding: "utf8" }).trim());
}

const INSTALLED = [checkContents, checkCommand];
/** npm makes the same tarball of a git URL, so there it is enough to see that it has been built. */
const SOURCES = [
  ["tarball", pack, [...INSTALLED, checkLibrary, checkBundledSdk, checkConstruct, checkCommonJs]],
  ["git", () => `git+${pathToFileURL(ROOT)}`, INSTALLED],
] as const;

try {
  for (const [name, source, checks] of SOURCES) {
    const project = new Project(name);
    project.install(source());
    for (const check of checks) {
      await check(project);
      console.log(
        `${name}: ${check.name.replace("check", "").toLowerCase()} ok (at ${Math.round(process.uptime())} s)`,
      );
    }
  }
} finally {
  await sql.end();
  await Promise.all([server.stop(), aws.stop(), scratch.remove()]);
}
