import type { FirstFile } from "../../commands/init/init.ts";
import type { Hint } from "../hints.ts";
import { type Line, prose } from "../text.ts";
import { command, paragraphs, table } from "./layout.ts";
import { bytes, count } from "./words.ts";

export function initView(file: string, { policies, skipped }: Omit<FirstFile, "text">, hint: Hint): Line[] {
  const leftOut = skipped.map(
    ({ table: name, reason }): Line => [prose(`Left out ${name}: ${reason}`, "yellow")],
  );
  if (policies.length === 0) {
    const advice = "No table could be dated by a column, so it holds only an example to adapt.";
    return paragraphs([[prose(`Wrote ${file}. ${advice}`)]], leftOut);
  }
  const body = policies.map((policy) => [policy.name, policy.table, bytes(policy.bytes), policy.column]);
  return paragraphs(
    [
      [
        prose(
          `Wrote ${file} with ${count(policies.length, "policy", "policies")}, disabled until you say so.`,
        ),
      ],
    ],
    table(["policy", "table", "size", "dated by"], body, ["size"]),
    policies.map(({ name, reason }): Line => [`${name}: `, prose(reason)]),
    leftOut,
    [
      [prose("The periods are guesses. Edit them, set enabled: true on the policies you want, then:")],
      ...["check", "plan", "run"].map((next) => ["  ", command(hint(next))]),
    ],
  );
}
