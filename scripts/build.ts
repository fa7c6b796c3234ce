import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync, rmSync, statSync } from "node:fs";
import { join, relative } from "node:path";
import { createScratch } from "../local/scratch.ts";
import {
  type Built,
  bundleCli,
  bundleCommonJsConstruct,
  bundleLambdas,
  bundleLibrary,
  DIST,
  publish,
  ROOT,
} from "./bundles.ts";
import { licenceNotices } from "./licences.ts";

const PARTS: Record<string, () => Promise<Built>> = {
  cli: bundleCli,
  lambdas: bundleLambdas,
  library: bundleLibrary,
  commonjs: bundleCommonJsConstruct,
  types: declareTypes,
};

async function declareTypes(): Promise<Built> {
  const { path, remove } = createScratch();
  const tsc = join(ROOT, "node_modules/typescript/bin/tsc");
  execFileSync(
    process.execPath,
    [tsc, "-p", "tsconfig.build.json", "--emitDeclarationOnly", "--outDir", path],
    {
      cwd: ROOT,
      stdio: ["ignore", process.stderr, process.stderr],
    },
  );
  const outputs = filesIn(path).map((file) =>
    publish(join(DIST, relative(path, file)), readFileSync(file, "utf8")),
  );
  outputs.push(publish(join(DIST, "cdk/index.d.cts"), 'export * from "./index.js";\n'));
  await remove();
  return { outputs, inputs: [] };
}

function filesIn(folder: string): string[] {
  return readdirSync(folder, { recursive: true, encoding: "utf8" })
    .map((name) => join(folder, name))
    .filter((path) => statSync(path).isFile());
}

async function buildPackage(): Promise<void> {
  const parts = await Promise.all(Object.values(PARTS).map((build) => build()));
  const notices = licenceNotices(parts.flatMap((part) => part.inputs));
  const current = new Set([
    ...parts.flatMap((part) => part.outputs),
    publish(join(DIST, "NOTICES.txt"), notices),
  ]);
  for (const file of filesIn(DIST)) if (!current.has(file)) rmSync(file);
}

const [name] = process.argv.slice(2);
const build = name === undefined ? buildPackage : PARTS[name];
if (!build)
  throw new Error(`There is no "${name}" to build. Name none, or one of: ${Object.keys(PARTS).join(", ")}.`);
await build();
