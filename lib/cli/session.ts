import { existsSync } from "node:fs";
import type { Sql } from "postgres";
import type { Remote } from "../aws/remote.ts";
import { awsResources } from "../aws/resources.ts";
import type { Engine } from "../engine/ports.ts";
import { PolicyError, RetentionError } from "../policy/errors.ts";
import { loadPolicyFile } from "../policy/load.ts";
import { parsePolicyObject } from "../policy/parse.ts";
import type { PolicyFile } from "../policy/types.ts";
import { connect } from "../postgres/connection.ts";
import { type Database, databaseOn } from "../postgres/database.ts";
import { EXIT, type ExitCode } from "./exit.ts";
import { type Hint, hintsFor, type Target } from "./hints.ts";
import type { Output } from "./output.ts";
import type { Terminal } from "./terminal.ts";

export const DEFAULT_CONFIG = "retention.yaml";

export interface CommonFlags extends Target {
  policy?: string[];
}

/** What one command works with. Nothing is read, loaded or connected until the command asks for it. */
export interface Session {
  flags: CommonFlags;
  output: Output;
  hint: Hint;
  exitCode: ExitCode;
  catchInterrupt(): AbortSignal;
  database(connections?: number): Database;
  engine(options?: { connections?: number; observe?: Engine["observe"] }): Engine;
  /** The deployed producer, if `--function` names one. */
  remote(): Promise<Remote | undefined>;
  /** The file's policies, or with `--function` the deployed ones. */
  policyFile(): Promise<PolicyFile>;
  close(): Promise<void>;
}

/** `flags` is commander's own object, which it fills in after this call. */
export function createSession(flags: CommonFlags, output: Output, terminal: Terminal): Session {
  let client: Sql | undefined;
  let file: PolicyFile | undefined;

  function requireLocal(): void {
    if (flags.function === undefined) return;
    throw new RetentionError("refused", "This command needs the database itself, so it takes no --function.");
  }

  function localFile(): PolicyFile {
    requireLocal();
    if (flags.config === undefined && !existsSync(DEFAULT_CONFIG)) {
      const message = `There is no ${DEFAULT_CONFIG} here. Name a file with --config, or write one:`;
      throw new PolicyError([{ severity: "error", message, remedy: session.hint("init") }]);
    }
    file ??= loadPolicyFile(flags.config ?? DEFAULT_CONFIG);
    return file;
  }

  const session: Session = {
    flags,
    output,
    exitCode: EXIT.done,
    hint: (...words) => hintsFor(flags, terminal.env)(...words),
    catchInterrupt: terminal.catchInterrupt,
    database(connections = 1) {
      requireLocal();
      client ??= connect(flags.databaseUrl ?? (terminal.env.DATABASE_URL || undefined), { max: connections });
      return databaseOn(client);
    },
    engine: ({ connections, observe = () => {} } = {}) => ({
      file: localFile(),
      database: session.database(connections),
      resources: awsResources(),
      observe,
    }),
    async remote() {
      if (flags.function === undefined) return undefined;
      return (await import("../aws/remote.ts")).remote(flags.function);
    },
    async policyFile() {
      const remote = await session.remote();
      return remote ? parsePolicyObject((await remote.send({ command: "policies" })).document) : localFile();
    },
    close: async () => await client?.end({ timeout: 1 }),
  };
  return session;
}
