import * as z from "zod";
import { awsResources } from "./aws/resources.ts";
import type { Engine } from "./engine/ports.ts";
import type { RunEvent, Selection } from "./engine/reports.ts";
import { DEFAULT_WORKERS, type HereOptions } from "./engine/run-here.ts";
import type { DatabaseOptions, ScopeOptions, WorkOptions } from "./options.ts";
import { RetentionError } from "./policy/errors.ts";
import { loadPolicyFile } from "./policy/load.ts";
import { parsePolicyObject } from "./policy/parse.ts";
import { didYouMean } from "./policy/suggest.ts";
import { connect } from "./postgres/connection.ts";
import { type Database, databaseOn } from "./postgres/database.ts";
import { asFailure } from "./postgres/failure.ts";

/* Turns the options of a library call into what the engine takes. */

const text = z.string("a string").optional();
/** `group: feed.id` with no id must not become a run over every group. */
const key = z.union([z.string(), z.number(), z.bigint()], "a string, number or bigint").exactOptional();
const CLIENT = "a connection string or a client of postgres.js 4, and not a transaction";
const MOMENT = "a moment, such as Date.now() + 5000, not a length of time";

const OPTIONS = {
  config: z.union([z.string(), z.object({})], "a string or object").optional(),
  database: z
    .custom((it) => typeof it === "string" || (typeof it === "function" && "stats" in it), CLIENT)
    .optional(),
  policies: z.array(z.string("a list of names"), "a list of names").optional(),
  group: key,
  tenant: key,
  deadline: z.custom((it) => typeof it !== "string" && Number(it) > Date.UTC(2001, 0), MOMENT).optional(),
  signal: z.object({}, "an AbortSignal").optional(),
  workers: z.number("a number").optional(),
  onEvent: z.instanceof(Function, { error: "a function" }).optional(),
  trigger: text,
  approve: z.boolean("a boolean").optional(),
  runId: z.string("a string").exactOptional(),
  reason: text,
  since: text,
};

export type OptionName = keyof typeof OPTIONS;

/** JavaScript checks no types, and an option that is ignored, such as `dryRun`, would cost rows. */
function checkOptions(options: object, allowed: OptionName[]): void {
  const schema = z.strictObject(Object.fromEntries(allowed.map((name) => [name, OPTIONS[name]])));
  const [issue] = schema.safeParse(options, { reportInput: true }).error?.issues ?? [];
  if (!issue) return;
  const [name = ""] = issue.code === "unrecognized_keys" ? issue.keys : issue.path.map(String);
  const cause =
    issue.code === "unrecognized_keys"
      ? `There is no option "${name}" here.${didYouMean(name, allowed)}`
      : `"${name}" ${issue.input === undefined ? "is undefined, and " : ""}must be ${issue.message}.`;
  throw new RetentionError("refused", cause);
}

export function selectionOf({ policies, group, tenant }: ScopeOptions): Selection {
  return { policies, group: group?.toString(), tenant: tenant?.toString() };
}

export function limitsOf({ deadline, signal, workers }: WorkOptions): HereOptions {
  return { deadline: deadline === undefined ? undefined : Number(deadline), signal, workers };
}

/** Throws only `RetentionError`s. `allowed` are the options that the caller takes besides `database`. */
export async function withDatabase<T>(
  options: DatabaseOptions & { workers?: number },
  allowed: OptionName[],
  use: (database: Database) => Promise<T>,
): Promise<T> {
  checkOptions(options, ["database", ...allowed]);
  const { database = process.env.DATABASE_URL, workers = DEFAULT_WORKERS } = options;
  const isLent = typeof database === "function";
  const client = isLent ? database : connect(database, { max: Math.max(1, workers) });
  try {
    return await use(databaseOn(client));
  } catch (error) {
    throw asFailure(error);
  } finally {
    if (!isLent) await client.end({ timeout: 5 });
  }
}

export function withEngine<T>(
  options: WorkOptions,
  allowed: OptionName[],
  use: (engine: Engine) => Promise<T>,
): Promise<T> {
  return withDatabase(options, ["config", "policies", ...allowed], (database) => {
    const { config = "retention.yaml", onEvent } = options;
    const file = typeof config === "string" ? loadPolicyFile(config) : parsePolicyObject(config);
    const observe = (event: RunEvent): void => {
      try {
        onEvent?.(event);
      } catch (error) {
        process.emitWarning(`pg-retention: onEvent threw, and the run goes on. ${asFailure(error).message}`);
      }
    };
    return use({ database, file, resources: awsResources(), observe });
  });
}
