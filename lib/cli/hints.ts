import type { Terminal } from "./terminal.ts";

/** Spells out a command for the reader to run next, against the same policies and database. */
export type Hint = (...words: string[]) => string;

export interface Target {
  config?: string;
  databaseUrl?: string;
  dotenv?: string;
  function?: string;
  handlers?: string;
}

export function hintsFor(target: Target, env: Terminal["env"]): Hint {
  // Started by npx or an npm script, the program is not on the reader's own PATH.
  const program = /^(exec|run|run-script)$/.test(env.npm_command ?? "")
    ? ["npx", "pg-retention"]
    : ["pg-retention"];
  const flags = [
    ...flag("--config", target.config),
    ...flag("--database-url", target.databaseUrl && withoutPassword(target.databaseUrl)),
    ...flag("--dotenv", target.dotenv),
    ...flag("--function", target.function),
    ...flag("--handlers", target.handlers),
  ];
  return (...words) => [...program, ...words, ...flags].map(shellWord).join(" ");
}

export const flag = (name: string, value: string | undefined): string[] =>
  value === undefined ? [] : [name, value];

export const policyFlags = (names: string[] = []): string[] => names.flatMap((name) => ["--policy", name]);

function shellWord(word: string): string {
  return /^[\w@%+:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`;
}

/** Reaches to the last `@` before the parameters, because people leave `@`, `/` and spaces in a password unencoded. */
export function withoutPassword(text: string): string {
  return text
    .replace(/(?<=[?&])\w*password=[^&\s]*&?/gi, "")
    .replace(/\b\w*password\s*=\s*('(\\.|[^'\\])*'|(\\.|\S)*)/gi, "")
    .replace(/(:\/\/[^:/\s]*):((?!\/[^/@]*\?\w+=).)*@/g, "$1@");
}
