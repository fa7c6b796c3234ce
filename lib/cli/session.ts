import { existsSync } from "node:fs";
import type { Sql } from "postgres";
import { loadPolicyFile, parsePolicyObject } from "../actions/index.ts";
import { isRemote, type ProducerRequest } from "../aws/protocol.ts";
import type { Remote } from "../aws/remote.ts";
import { type CommandName, perform, type RequestOf, type ResultOf } from "../commands/index.ts";
import { asFailure, PolicyError, refused } from "../core/errors.ts";
import type { Limits } from "../core/limits.ts";
import { type Engine, engineOf, newMemory } from "../engine/engine.ts";
import type { PolicyFile } from "../policy/types.ts";
import type { Variables } from "../policy/variables.ts";
import { UNREAD } from "../policy/variables.ts";
import { connect } from "../postgres/client/connection.ts";
import { namingMissingVariables } from "../postgres/client/connection-defaults.ts";
import { type Database, databaseOn } from "../postgres/client/database.ts";
import { connectionsFor, DEFAULT_WORKERS, inProcess } from "../run/worker/in-process.ts";
import { EXIT, type ExitCode } from "./exit.ts";
import { loadHandlers, reportUncaught } from "./handlers.ts";
import { type Hint, hintsFor, type Target } from "./hints.ts";
import type { Output } from "./output.ts";
import type { Terminal } from "./terminal.ts";

export const DEFAULT_CONFIG = "retention.yaml";

export interface CommonFlags extends Target {
  policy?: string[];
}

interface WorkFlags extends Limits {
  workers?: number;
  observe?: Engine["observe"];
  /** In place of the file as it is. */
  file?: PolicyFile;
}

/** What one command works with. Nothing is read, loaded or connected until the command asks for it. */
export interface Session {
  flags: CommonFlags;
  output: Output;
  hint: Hint;
  exitCode: ExitCode;
  catchInterrupt(): AbortSignal;
  /** Does a command here, or with `--function` has the deployed producer do it. */
  ask<Name extends CommandName>(
    name: Name,
    request: RequestOf<Name>,
    options?: WorkFlags,
  ): Promise<ResultOf<Name>>;
  database(): Database;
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
    throw refused("This command needs the database itself, so it takes no --function.");
  }

  function localFile(variables?: Variables): PolicyFile {
    requireLocal();
    if (flags.config === undefined && !existsSync(DEFAULT_CONFIG)) {
      const message = `There is no ${DEFAULT_CONFIG} here. Name a file with --config, or write one:`;
      throw new PolicyError([{ severity: "error", message, remedy: session.hint("init") }]);
    }
    file ??= loadPolicyFile(flags.config ?? DEFAULT_CONFIG, variables);
    return file;
  }

  const url = (): string | undefined => flags.databaseUrl ?? (terminal.env.DATABASE_URL || undefined);

  function database(workers = DEFAULT_WORKERS): Database {
    requireLocal();
    client ??= connect(url(), { max: connectionsFor(workers) });
    return databaseOn(client);
  }

  const session: Session = {
    flags,
    output,
    exitCode: EXIT.done,
    hint: (...words) => hintsFor(flags, terminal.env)(...words),
    catchInterrupt: terminal.catchInterrupt,
    async ask<Name extends CommandName>(
      name: Name,
      request: RequestOf<Name>,
      options: WorkFlags = {},
    ): Promise<ResultOf<Name>> {
      const { observe = () => {}, file: given, ...limits } = options;
      const remote = isRemote(name) ? await session.remote() : undefined;
      if (remote)
        return remote.send({ command: name, ...request } as ProducerRequest) as Promise<ResultOf<Name>>;
      const handlers = flags.handlers === undefined ? undefined : await loadHandlers(flags.handlers);
      if (handlers) terminal.catchUncaught?.(() => reportUncaught(output));
      const engine = (): Engine =>
        engineOf({
          file: given ?? localFile(name === "pause" ? UNREAD : undefined),
          database: database(limits.workers),
          observe,
          memory: newMemory(handlers),
        });
      return perform(
        { database, engine, observe, runner: () => inProcess(engine(), limits) },
        name,
        request,
      ).catch((error: unknown) => Promise.reject(namingMissingVariables(asFailure(error), url())));
    },
    database,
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
