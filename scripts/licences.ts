import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { ROOT } from "./bundles.ts";

const PACKAGE_FOLDER = /^.*node_modules\/(@[^/]+\/)?[^/]+/;

/** The licences of the packages that went into the bundles, each text once. */
export function licenceNotices(inputs: string[]): string {
  const users = new Map<string, string[]>();
  for (const folder of new Set(inputs.flatMap((input) => input.match(PACKAGE_FOLDER)?.[0] ?? []).sort())) {
    const read = (file: string) => readFileSync(join(ROOT, folder, file), "utf8").trim();
    const { name, version, license } = JSON.parse(read("package.json"));
    const files = readdirSync(join(ROOT, folder)).filter((file) => /^(licen[cs]e|notice)/i.test(file));
    const text = files.map(read).join("\n\n") || `Licensed under ${license}.`;
    users.set(text, [...(users.get(text) ?? []), `${name} ${version}`]);
  }
  const notices = [...users].map(([text, packages]) => `${packages.join("\n")}\n\n${text}\n`);
  return ["The bundles in this folder contain code from these packages.\n", ...notices].join(
    `\n${"-".repeat(80)}\n\n`,
  );
}
