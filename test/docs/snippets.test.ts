import { spawnSync } from "node:child_process";
import { existsSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { blocksIn, pages } from "./pages.ts";

const folder = mkdtempSync(join(tmpdir(), "snippets-"));
afterAll(() => rmSync(folder, { recursive: true }));

test("every TypeScript snippet compiles", () => {
  const files = blocksIn("(?:ts|typescript)").map(({ place, code }) => {
    const file = `${place.replace(/\W/g, "-")}.mts`;
    writeFileSync(join(folder, file), code);
    return file;
  });
  const compilerOptions = {
    noUnusedLocals: false,
    noUnusedParameters: false,
    paths: { "pg-retention": [resolve("lib/index.ts")], "pg-retention/cdk": [resolve("lib/cdk/index.ts")] },
  };
  const project = { extends: resolve("tsconfig.json"), compilerOptions, files, include: [] };
  writeFileSync(join(folder, "tsconfig.json"), JSON.stringify(project));
  symlinkSync(resolve("node_modules"), join(folder, "node_modules"));

  const { status, stdout } = spawnSync(process.execPath, ["node_modules/typescript/bin/tsc", "-p", folder], {
    encoding: "utf8",
  });

  expect({ status, stdout }).toEqual({ status: 0, stdout: "" });
});

test("every link leads to a file, and to a heading in it", () => {
  const anchorsOf = (path) =>
    [...(pages.find((page) => page.path === path)?.text.matchAll(/^#+ (.*)/gm) ?? [])].map(([, heading]) =>
      heading
        .toLowerCase()
        .replace(/[^\w -]/g, "")
        .replaceAll(" ", "-"),
    );

  const broken = pages.flatMap(({ path, text }) =>
    [...text.matchAll(/\]\((?!\w+:)([^)#\s]*)(?:#([^)\s]+))?\)/g)].flatMap(([link, file, anchor]) => {
      const target = file ? join(dirname(path), file) : path;
      return existsSync(target) && (!anchor || anchorsOf(target).includes(anchor)) ? [] : [`${path} ${link}`];
    }),
  );

  expect(broken).toEqual([]);
});
