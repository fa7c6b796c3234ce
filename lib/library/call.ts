import * as z from "zod";
import { loadPolicyFile, parsePolicyObject } from "../actions/index.ts";
import { COMMANDS, type CommandName, perform, type RequestOf, type ResultOf } from "../commands/index.ts";
import { asFailure, refused } from "../core/errors.ts";
import { areHandlers, refuseGenerators } from "../core/handlers.ts";
import type { RunEvent } from "../core/results.ts";
import { didYouMean } from "../core/words.ts";
import { type Engine, engineOf, newMemory } from "../engine/engine.ts";
import { connect } from "../postgres/client/connection.ts";
import { namingMissingVariables } from "../postgres/client/connection-defaults.ts";
import { databaseOn } from "../postgres/client/database.ts";
import { connectionsFor, DEFAULT_WORKERS, inProcess } from "../run/worker/in-process.ts";
import type { WorkOptions } from "./options.ts";

const CLIENT = "a connection string or a client of postgres.js 4, and not a transaction";
const MOMENT = "a moment, such as Date.now() + 5000, not a length of time";

const database = z
  .custom((it) => typeof it === "string" || (typeof it === "function" && "stats" in it), CLIENT)
  .optional();

/** The options that say where and how a command runs, beside its request. */
export const TAKES = {
  database: { database },
  file: {
    database,
    config: z.union([z.string(), z.object({})], "a string or object").optional(),
    handlers: z.custom(areHandlers, "an object of functions").optional(),
  },
  work: {
    deadline: z.custom((it) => typeof it !== "string" && Number(it) > Date.UTC(2001, 0), MOMENT).optional(),
    signal: z.object({}, "an AbortSignal").optional(),
    workers: z.number("a number").optional(),
    onEvent: z.instanceof(Function, { error: "a function" }).optional(),
  },
};

/** Does a command for the library. Throws only `RetentionError`s. */
export async function call<Name extends CommandName>(
  name: Name,
  options: WorkOptions,
  takes: z.ZodRawShape,
): Promise<ResultOf<Name>> {
  const request = parseOptions(options, { ...takes, ...COMMANDS[name].request }) as RequestOf<Name>;
  const {
    database = process.env.DATABASE_URL,
    config = "retention.yaml",
    workers = DEFAULT_WORKERS,
    deadline,
    signal,
  } = options;
  refuseGenerators(options.handlers);
  const isLent = typeof database === "function";
  const client = isLent ? database : connect(database, { max: connectionsFor(workers) });
  const engine = (): Engine =>
    engineOf({
      database: databaseOn(client),
      file: typeof config === "string" ? loadPolicyFile(config) : parsePolicyObject(config),
      observe: (event) => tell(options, event),
      memory: newMemory(options.handlers),
    });
  const limits = { deadline: deadline === undefined ? undefined : Number(deadline), signal, workers };
  try {
    return await perform(
      {
        database: () => databaseOn(client),
        engine,
        runner: () => inProcess(engine(), limits),
        observe: (event) => tell(options, event),
      },
      name,
      request,
    );
  } catch (error) {
    throw namingMissingVariables(asFailure(error), database);
  } finally {
    if (!isLent) await client.end({ timeout: 1 });
  }
}

/** JavaScript checks no types, and an option that is ignored, such as `dryRun`, would cost rows. */
function parseOptions(options: object, shape: z.ZodRawShape): object {
  const { data, error } = z.strictObject(shape).safeParse(options, { reportInput: true });
  const [issue] = error?.issues ?? [];
  if (!issue) return data ?? {};
  const [name = ""] = issue.code === "unrecognized_keys" ? issue.keys : issue.path.map(String);
  throw refused(
    issue.code === "unrecognized_keys"
      ? `There is no option "${name}" here.${didYouMean(name, Object.keys(shape))}`
      : `"${name}" ${issue.input === undefined ? "is undefined, and " : ""}must be ${issue.message}.`,
  );
}

function tell({ onEvent }: WorkOptions, event: RunEvent): void {
  try {
    onEvent?.(event);
  } catch (error) {
    process.emitWarning(`pg-retention: onEvent threw, and the run goes on. ${asFailure(error).message}`);
  }
}
