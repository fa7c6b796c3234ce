import type { Waiting } from "../../commands/health.ts";
import type { WaitingResources } from "../../core/results.ts";
import { describeStranded } from "../../jobs/resources/owners.ts";
import { moment } from "../../output/prose/amounts.ts";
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

export function waitingResourcesView(waiting: WaitingResources[]): Line[] {
  if (waiting.length === 0) return [];
  return [
    [styled("bold", "Waiting for an undo to end")],
    ...waiting.flatMap((each) => [
      ...field("policy", [
        `${each.policy}: ${count(each.count, "resource")} of ${each.table}, the first due ${moment(each.dueAt)}`,
      ]),
      ...field("stranded", each.stranded ? [describeStranded(each)] : [], "yellow"),
    ]),
  ];
}
