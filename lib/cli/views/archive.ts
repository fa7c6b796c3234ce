import type { Waiting } from "../../commands/health.ts";
import { type Line, prose, styled } from "../text.ts";
import { field } from "./layout.ts";
import { count } from "./words.ts";

export function waitingView(waiting: Waiting[]): Line[] {
  if (waiting.length === 0) return [];
  return [
    [styled("bold", "Waiting for an archive")],
    ...waiting.flatMap(({ policy, rows, since, stranded }) => [
      ...field("policy", [`${policy}: ${count(rows, "row")}, the first deleted on ${since}`]),
      ...field(
        "stranded",
        stranded ? [prose("only an enabled policy of this name, with an archive, will write them")] : [],
        "yellow",
      ),
    ]),
  ];
}
