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

const { dependencies, peerDependencies } = JSON.parse(readFileSync(join(ROOT, "package.json"), "utf8"));

/** For the CommonJS packages in a program. Not for the library, which a user may bundle as CommonJS. */
const WITH_REQUIRE = {
  js: 'import { createRequire as requireFrom } from "node:module"; const require = requireFrom(import.meta.url);',
};

/** Split, so that a command loads an AWS client only when it calls one. */
export function bundleCli(): Promise<Built> {
  return bundle({
    entryPoints: ["bin/pg-retention.ts"],
    outdir: "dist/bin",
    splitting: true,
    banner: WITH_REQUIRE,
  });
}

/**
 * The AWS SDK goes inside, since it drops old versions of Node.js in minor releases. No range of ours could
 * prevent that: each of its packages takes the latest of the others.
 */
export function bundleLibrary(): Promise<Built> {
  return bundle({
    entryPoints: ["lib/index.ts", "lib/cdk/index.ts"],
    outdir: "dist",
    chunkNames: "chunks/[name]-[hash]",
    splitting: true,
    external: Object.keys({ ...dependencies, ...peerDependencies }),
    minifyWhitespace: false,
  });
}

/** The construct once more, for the tests of a new CDK app, whose Jest loads only CommonJS. */
export function bundleCommonJsConstruct(): Promise<Built> {
  return bundle({
    entryPoints: ["lib/cdk/index.ts"],
    outfile: "dist/cdk/index.cjs",
    format: "cjs",
    external: Object.keys(peerDependencies),
    define: { "import.meta.url": "moduleUrl" },
    banner: { js: '"use strict"; const moduleUrl = require("node:url").pathToFileURL(__filename).href;' },
    // What is loaded on first use is database code, which the construct never uses.
    plugins: [
      {
        name: "without database code",
        setup: ({ onResolve }) =>
          onResolve({ filter: /^\./ }, ({ kind }) => (kind === "dynamic-import" ? { external: true } : null)),
      },
    ],
  });
}

/** One folder a function, for the construct to ship as it is. */
export function bundleLambdas(): Promise<Built> {
  const handlers = readdirSync(join(ROOT, "lambdas")).filter((file) => file.endsWith(".ts"));
  return bundle({
    entryPoints: handlers.map((file) => ({ in: `lambdas/${file}`, out: `${basename(file, ".ts")}/index` })),
    outdir: "dist/lambdas",
    outExtension: { ".js": ".mjs" },
    banner: WITH_REQUIRE,
  });
}

async function bundle(options: BuildOptions): Promise<Built> {
  const { outputFiles, metafile } = await build({
    absWorkingDir: ROOT,
    bundle: true,
    platform: "node",
    format: "esm",
    // For the functions too, which the local stack runs on the developer's own Node.
    target: "node20",
    // The SDK's ES modules shake down to the commands we use.
    mainFields: ["module", "main"],
    // Names stay, and lines stay short, for the sake of stack traces.
    minifySyntax: true,
    minifyWhitespace: true,
    lineLimit: 200,
    legalComments: "none",
    logLevel: "silent",
    ...options,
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
