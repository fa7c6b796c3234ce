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

const refusal = (message: string): RetentionError => new RetentionError("refused", message);

const KINDS = {
  config: ["string", "object"],
  database: ["string", "function"],
  policies: ["list"],
  group: ["string", "number", "bigint"],
  tenant: ["string", "number", "bigint"],
  deadline: ["number", "object"],
  signal: ["object"],
  workers: ["number"],
  onEvent: ["function"],
  trigger: ["string"],
  approve: ["boolean"],
  runId: ["string"],
  reason: ["string"],
  since: ["string"],
};

export type OptionName = keyof typeof KINDS;

/** `group: feed.id` with no id must not become a run over every group. */
const NEVER_UNDEFINED = ["group", "tenant", "runId"];

/** JavaScript checks no types, and an option that is ignored, such as `dryRun`, would cost rows. */
function checkOptions(options: object, allowed: OptionName[]): void {
  for (const [key, value] of Object.entries(options)) {
    const name = allowed.find((each) => each === key);
    if (!name) throw refusal(`There is no option "${key}" here.${didYouMean(key, allowed)}`);
    const kind = Array.isArray(value) ? "list" : value === null ? "null" : typeof value;
    if (KINDS[name].includes(kind) || (kind === "undefined" && !NEVER_UNDEFINED.includes(name))) continue;
    throw refusal(
      `"${name}" is ${kind}, and must be a ${KINDS[name].join(" or ")}. Leave it out for its default.`,
    );
  }
}

export function selectionOf({ policies, group, tenant }: ScopeOptions): Selection {
  return { policies, group: group?.toString(), tenant: tenant?.toString() };
}

export function limitsOf({ deadline, signal, workers }: WorkOptions): HereOptions {
  const moment = deadline === undefined ? undefined : Number(deadline);
  if (moment !== undefined && !(moment > Date.UTC(2001, 0))) {
    throw refusal(
      `"deadline" is ${deadline}. It is a moment, such as Date.now() + 5000, not a length of time.`,
    );
  }
  return { deadline: moment, signal, workers };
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
  if (isLent && !("stats" in database)) {
    throw refusal(
      '"database" must be a connection string or a client of postgres.js 4, and not a transaction.',
    );
  }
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
