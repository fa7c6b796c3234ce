import { existsSync, readdirSync, readFileSync } from "node:fs";

export const pages = ["README.md", ...readdirSync("docs").map((name) => `docs/${name}`)]
  .filter((path) => path.endsWith(".md") && existsSync(path))
  .map((path) => ({ path, text: readFileSync(path, "utf8") }));

/** Every fenced block in one language, with the page and line where it starts. */
export function blocksIn(language: string) {
  const fence = new RegExp(`^( *)\`\`\`${language}\\n(.*?)^\\1\`\`\``, "gms");
  return pages.flatMap(({ path, text }) =>
    [...text.matchAll(fence)].map(({ 2: code, index }) => ({
      place: `${path}:${text.slice(0, index).split("\n").length}`,
      code,
    })),
  );
}
