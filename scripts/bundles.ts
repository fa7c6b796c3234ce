import { randomUUID } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { type BuildOptions, build } from "esbuild";

export const ROOT = fileURLToPath(new URL("..", import.meta.url));
export const DIST = join(ROOT, "dist");

/** The files that a build step wrote, and the files that went into them. */
export interface Built {
  outputs: string[];
  inputs: string[];
}

/** Split, so that a command loads an AWS client only when it calls one. */
export function bundleCli(): Promise<Built> {
  return bundle({
    entryPoints: ["bin/pg-retention.ts"],
    outdir: "dist/bin",
    target: "node20",
    splitting: true,
  });
}

/** One folder a function, for the construct to ship as it is. */
export function bundleLambdas(): Promise<Built> {
  const handlers = readdirSync(join(ROOT, "lambdas")).filter((file) => file.endsWith(".ts"));
  return bundle({
    entryPoints: handlers.map((file) => ({ in: `lambdas/${file}`, out: `${basename(file, ".ts")}/index` })),
    outdir: "dist/lambdas",
    outExtension: { ".js": ".mjs" },
    // The local stack runs them on the developer's own Node.
    target: "node20",
  });
}

async function bundle(options: BuildOptions): Promise<Built> {
  const { outputFiles, metafile } = await build({
    ...options,
    absWorkingDir: ROOT,
    bundle: true,
    platform: "node",
    format: "esm",
    // The SDK's ES modules shake down to the commands we use; the CommonJS that remains needs `require`.
    mainFields: ["module", "main"],
    banner: {
      js: 'import { createRequire as requireFrom } from "node:module"; const require = requireFrom(import.meta.url);',
    },
    // Names stay, and lines stay short, for the sake of stack traces.
    minifySyntax: true,
    minifyWhitespace: true,
    lineLimit: 200,
    legalComments: "none",
    logLevel: "silent",
    metafile: true,
    write: false,
  });
  return {
    outputs: outputFiles.map(({ path, text }) => publish(path, text)),
    inputs: Object.keys(metafile.inputs),
  };
}

/** Replaces a file in one step, so that a test that is running it meanwhile never reads half of it. */
export function publish(path: string, text: string): string {
  if (existsSync(path) && readFileSync(path, "utf8") === text) return path;
  const draft = join(DIST, `.${randomUUID()}`);
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(draft, text, { mode: text.startsWith("#!") ? 0o755 : 0o644 });
  renameSync(draft, path);
  return path;
}
