import { EXIT } from "./exit.ts";

export interface Stream {
  write(text: string): unknown;
  isTTY?: boolean;
  columns?: number;
}

/** All that the command line uses of its process. */
export interface Terminal {
  stdout: Stream;
  stderr: Stream;
  env: Record<string, string | undefined>;
  /** From now on, the first Ctrl-C or SIGTERM aborts the signal, and the second ends the process. */
  catchInterrupt(): AbortSignal;
  /** From now on, an uncaught error or rejection ends the process with `report` alone. Absent where the process is not ours. */
  catchUncaught?(report: () => void): void;
}

/** npx passes on a Ctrl-C that the terminal has already sent here, so one key press can arrive twice. */
const ECHO_MS = 100;

export function processTerminal(): Terminal {
  for (const stream of [process.stdout, process.stderr]) {
    stream.on("error", (error: NodeJS.ErrnoException) => {
      // A reader that has seen enough, such as `head`, is no failure and must not cut a run short.
      if (error.code === "EPIPE" || process.exitCode) return;
      process.exitCode = EXIT.failed;
      process.stderr.write(`error: The output could not be written (${error.code}).\n`);
    });
  }
  return { stdout: process.stdout, stderr: process.stderr, env: process.env, catchInterrupt, catchUncaught };
}

function catchUncaught(report: () => void): void {
  const end = (): void => {
    report();
    // At once, so that the batch of a handler that has failed in this way does not commit.
    process.exit(EXIT.failed);
  };
  process.on("unhandledRejection", end).on("uncaughtException", end);
}

function catchInterrupt(): AbortSignal {
  const controller = new AbortController();
  let firstAt: number | undefined;
  const interrupt = (): void => {
    firstAt ??= performance.now();
    if (performance.now() - firstAt > ECHO_MS) {
      // The line of progress is still open, and the shell's prompt would land on it.
      process.stderr.write("\nStopped at once.\n");
      process.exit(EXIT.interrupted);
    }
    controller.abort();
  };
  process.on("SIGINT", interrupt).on("SIGTERM", interrupt);
  return controller.signal;
}
