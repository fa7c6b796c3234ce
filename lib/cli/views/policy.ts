import type { PolicyResult, PolicyStatus } from "../../core/results.ts";
import { blockedTexts, holdTexts } from "../../output/prose/plan.ts";
import { type Line, type Style, styled } from "../text.ts";
import { field, messageLines } from "./layout.ts";

export const STATUS_STYLES: Record<PolicyStatus, Style> = {
  done: "green",
  behind: "yellow",
  held: "yellow",
  paused: "yellow",
  disabled: "dim",
  failed: "red",
  refused: "red",
};

export const heading = (name: string, verdict: string, style: Style): Line => [
  styled("bold", name),
  ": ",
  styled(style, verdict),
];

export const blockedLines = ({ blockers }: PolicyResult): Line[] => field("blocked", blockedTexts(blockers));

export const holdLines = (label: string, result: PolicyResult): Line[] =>
  field(label, holdTexts(result), "yellow");

export const noticeLines = ({ errors, warnings }: Pick<PolicyResult, "errors" | "warnings">): Line[] => [
  ...warnings.flatMap((warning) => field("warning", messageLines(warning), "yellow")),
  ...errors.flatMap((error) => field("error", messageLines(error), "red")),
];
