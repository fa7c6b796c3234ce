import { type Progress, progressOn } from "./progress.ts";
import type { Stream, Terminal } from "./terminal.ts";
import { type Line, render, toJson } from "./text.ts";

export interface Output {
  json: boolean;
  /** A command's result: the document with `--json`, and else the lines. */
  answer(document: unknown, lines: Line[]): void;
  /** For a person to read. With `--json` it goes to stderr. */
  tell(lines: Line[]): void;
  warn(lines: Line[]): void;
  /** Shows that `work` is under way, until it ends. */
  during<T>(activity: string, work: (progress: Progress) => Promise<T>): Promise<T>;
}

export function createOutput({ stdout, stderr, env }: Terminal, json: boolean): Output {
  const forPeople = json ? stderr : stdout;
  const write = (stream: Stream, lines: Line[]): void => void stream.write(render(lines, stream, env));
  return {
    json,
    answer: (document, lines) => (json ? void stdout.write(toJson(document)) : write(stdout, lines)),
    tell: (lines) => write(forPeople, lines),
    warn: (lines) => write(stderr, lines),
    async during(activity, work) {
      const progress = progressOn(forPeople, env, activity);
      try {
        return await work(progress);
      } finally {
        progress.end();
      }
    },
  };
}
