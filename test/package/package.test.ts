import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { build } from "esbuild";
import { pages } from "../docs/pages.ts";

const readJson = (path) => JSON.parse(readFileSync(path, "utf8"));

/** The modules and packages that importing `entry` loads at once. */
async function loadedBy(entry) {
  const options = { bundle: true, platform: "node", format: "esm", packages: "external", write: false };
  const { inputs } = (await build({ ...options, entryPoints: [entry], metafile: true })).metafile;
  const loaded = new Set([entry]);
  for (const module of loaded) {
    for (const { path, kind } of inputs[module]?.imports ?? [])
      if (kind !== "dynamic-import") loaded.add(path);
  }
  return [...loaded];
}

test("the construct loads no database code, and no AWS client", async () => {
  const loaded = await loadedBy("lib/cdk/index.ts");

  expect(loaded).toContain("lib/actions/index.ts");
  expect(loaded.filter((path) => /^(lib\/postgres\/|postgres$|drizzle-orm|@aws-sdk\/)/.test(path))).toEqual(
    [],
  );
});

test("the library loads no AWS code", async () => {
  const loaded = await loadedBy("lib/index.ts");

  expect(loaded).toContain("postgres");
  expect(loaded.filter((path) => /^(@aws-|aws-cdk-lib)/.test(path))).toEqual([]);
});

test("an install takes no part of the AWS SDK, whose later releases do not run on Node.js 20", () => {
  const installed = Object.entries(readJson("package-lock.json").packages)
    .filter(([, { dev }]) => !dev)
    .map(([path]) => path);

  expect(installed).toContain("node_modules/postgres");
  expect(installed.filter((path) => /@(aws-sdk|smithy)\//.test(path))).toEqual([]);
});

test("every link in the manual leads to a file that the package holds", () => {
  const shipped = ["README.md", "LICENSE", ...readJson("package.json").files];
  const targets = pages.flatMap(({ path, text }) =>
    [...text.matchAll(/\]\((?!\w+:)([^)#\s]+)/g)].map(([, file]) => ({
      path,
      to: join(dirname(path), file),
    })),
  );

  expect(targets).not.toEqual([]);
  expect(targets.filter(({ to }) => !shipped.some((name) => `${to}/`.startsWith(`${name}/`)))).toEqual([]);
});
