import { Option } from "commander";
import { refused } from "../core/errors.ts";
import type { Session } from "./session.ts";

export const markdownOption = (description: string): Option => new Option("--markdown", description);

/** How a command gives its answer under `--markdown`. Asked for before the work, so that a clash is refused at once. */
export function markdownAnswer({ output }: Session): (markdown: string) => void {
  if (output.json) throw refused("--markdown and --json each want the whole of stdout. Choose one.");
  return (markdown) => output.tell(markdown.trimEnd().split("\n"));
}
