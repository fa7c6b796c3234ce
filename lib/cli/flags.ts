import { type Command, InvalidArgumentError, Option } from "commander";
import * as z from "zod";

type Parser<T> = (text: string) => T;

/** Commander keeps the last of a repeated flag, which would quietly drop half of what was asked. */
export function single<T>(parse: Parser<T>): (text: string, previous: T | undefined) => T {
  return (text, previous) => {
    if (previous !== undefined) throw new InvalidArgumentError("The flag can be given only once.");
    return parse(text);
  };
}

export const collect = (text: string, previous: string[] = []): string[] => [...previous, nonEmpty(text)];

/** An unset shell variable must not mean "the default", and a forgotten value must not eat the next flag. */
export function nonEmpty(text: string): string {
  if (text.trim() === "" || text.startsWith("--")) throw new InvalidArgumentError("It needs a value.");
  return text;
}

export function runId(text: string): string {
  if (z.guid().safeParse(text).success) return text.toLowerCase();
  throw new InvalidArgumentError("A run is named by its whole id, as run and status print it.");
}

export interface ScopeFlags {
  group?: string;
  tenant?: string;
}

export const groupOption = (): Option =>
  new Option("--group <value>", "only this group, of one policy grouped by one column").argParser(
    single(nonEmpty),
  );

export const tenantOption = (description = "only this tenant; skips policies without one"): Option =>
  new Option("--tenant <value>", description).argParser(single(nonEmpty));

/** For a command that `--policy` cannot narrow. */
export function refusePolicyFlag(command: Command): void {
  if (command.optsWithGlobals().policy) command.error(`${command.name()} takes no --policy`);
}

export const examples = (...lines: string[]): string =>
  `\nExample${lines.length > 1 ? "s" : ""}:\n${lines.map((line) => `  pg-retention ${line}`).join("\n")}`;
