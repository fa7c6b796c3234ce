import { readFileSync } from "node:fs";
import { Command, CommanderError, Option } from "commander";
import { asFailure, PolicyError, type RetentionError, refused } from "../core/errors.ts";
import { addApprove } from "./commands/approve.ts";
import { addCheck } from "./commands/check.ts";
import { addCoverage } from "./commands/coverage.ts";
import { addDlq } from "./commands/dlq.ts";
import { addErase } from "./commands/erase.ts";
import { addHistory } from "./commands/history.ts";
import { addInit } from "./commands/init.ts";
import { addMigrate } from "./commands/migrate.ts";
import { addPause } from "./commands/pause.ts";
import { addPlan } from "./commands/plan.ts";
import { addReceipts } from "./commands/receipts.ts";
import { addRestore } from "./commands/restore.ts";
import { addResume } from "./commands/resume.ts";
import { addRun } from "./commands/run.ts";
import { addStats } from "./commands/stats.ts";
import { addStatus } from "./commands/status.ts";
import { loadDotenv } from "./dotenv.ts";
import { EXIT, type ExitCode } from "./exit.ts";
import { collect, examples, nonEmpty, single } from "./flags.ts";
import { withoutPassword } from "./hints.ts";
import { createOutput, type Output } from "./output.ts";
import { type CommonFlags, createSession, DEFAULT_CONFIG } from "./session.ts";
import type { Terminal } from "./terminal.ts";
import { problemView } from "./views/problems.ts";

const COMMANDS = [
  addInit,
  addCheck,
  addPlan,
  addCoverage,
  addRun,
  addApprove,
  addStatus,
  addStats,
  addHistory,
  addPause,
  addResume,
  addRestore,
  addErase,
  addReceipts,
  addMigrate,
  addDlq,
];

const EXIT_CODES = `
Exit codes:
  0 done, 1 something failed, 2 the file, the flags or the schema was refused,
  3 held by the guard, or an erasure by a keep rule`;

/** Runs one command line, and never rejects. */
export async function main(argv: string[], terminal: Terminal): Promise<ExitCode> {
  // Read from the raw words, so that even flags that do not parse are refused in JSON.
  const output = createOutput(terminal, argv.includes("--json"));
  const program = createProgram(terminal);
  const session = createSession(program.opts<CommonFlags>(), output, terminal);
  for (const add of COMMANDS) add(program, session);
  try {
    await program.parseAsync(argv, { from: "user" });
    return session.exitCode;
  } catch (error) {
    if (error instanceof CommanderError && error.exitCode === 0) return EXIT.done;
    return fail(error instanceof CommanderError ? misuse(error) : asFailure(error), output);
  } finally {
    await session.close();
  }
}

function createProgram({ stdout, stderr, env }: Terminal): Command {
  const { version } = JSON.parse(readFileSync(new URL("../../package.json", import.meta.url), "utf8"));
  const viaFunction = new Option("--function <name>", "ask a deployed producer instead of the database")
    .argParser(single(nonEmpty))
    .conflicts(["config", "databaseUrl", "handlers"]);
  return new Command("pg-retention")
    .description("Retention policies for PostgreSQL: declare what expires, preview it, then run it.")
    .option("--config <file>", `the policy file (default: ${DEFAULT_CONFIG})`, single(nonEmpty))
    .option("--database-url <url>", "the database (default: DATABASE_URL, then PG*)", single(nonEmpty))
    .option("--dotenv <file>", "read environment variables from this file", single(nonEmpty))
    .hook("preAction", (program) => loadDotenv(program.opts<CommonFlags>().dotenv, env))
    .option("--handlers <file>", "an ES module with the handlers that policies call", single(nonEmpty))
    .option("--policy <name>", "only this policy; may be repeated", collect)
    .option("--json", "one JSON document on stdout, all else on stderr")
    .addOption(viaFunction)
    .version(version, "--version", "print the version")
    .helpOption("-h, --help", "print this help")
    .helpCommand("help [command]", "print a command's help")
    .addHelpText("after", examples("init", "check", "plan", "run"))
    .addHelpText("after", EXIT_CODES)
    .configureHelp({ showGlobalOptions: true })
    .configureOutput({
      writeOut: (text) => stdout.write(text),
      writeErr: (text) => stderr.write(text),
      outputError: () => {},
    })
    .exitOverride();
}

function misuse({ code, message }: CommanderError): RetentionError {
  if (code === "commander.help") return refused("Name a command.");
  const cause = message
    .replace(/^error: /, "")
    .replace(/\n\((.*)\)$/, ". $1")
    .replace(/^./, (first) => first.toUpperCase());
  return refused(`${cause}${/[.?]$/.test(cause) ? "" : "."} See --help.`);
}

/** A connection string typed in the wrong place comes back in the message, so its password is taken out. */
function fail(failure: RetentionError, output: Output): ExitCode {
  const { kind, code } = failure;
  const message = withoutPassword(failure.message);
  const problems =
    failure instanceof PolicyError
      ? failure.problems.map((problem) => ({
          ...problem,
          file: problem.file && withoutPassword(problem.file),
          message: withoutPassword(problem.message),
        }))
      : undefined;
  output.warn((problems ?? [{ severity: "error", message }]).flatMap(problemView));
  output.answer({ ok: false, error: { kind, message, code, problems } }, []);
  return kind === "refused" ? EXIT.refused : EXIT.failed;
}
