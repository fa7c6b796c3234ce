import { readFileSync } from "node:fs";
import { join } from "node:path";
import { RetentionError } from "../core/errors.ts";

/** What the construct tells the functions. */
export interface Environment {
  QUEUE_URL?: string;
  DEAD_LETTER_QUEUE_URL?: string;
  /** When this code and these policies were deployed, in ISO 8601. */
  DEPLOYED_AT?: string;
  /** Or its name, where the complete ARN is not known. */
  DATABASE_SECRET_ARN?: string;
  DATABASE_IAM_USER?: string;
  DATABASE_HOST?: string;
  DATABASE_PORT?: string;
  DATABASE_NAME?: string;
  /** Anything else is read as `verify`. */
  DATABASE_TLS?: "verify" | "own-ca" | "off";
  SUBSCRIBERS_MIGRATED_TO?: string;
  /** JSON. On their own, their names could clash with these or with Lambda's. */
  POLICY_VARIABLES?: string;
  /** JSON, of each handler's name and its function's ARN. */
  HANDLER_ARNS?: string;
  STORE_SECRET_ARN?: string;
}

/** These travel beside the code, because a function's whole environment is limited to 4 KB. */
export const POLICY_FILE = "retention.json";
export const CA_FILE = "ca.pem";

export const setting = (name: keyof Environment): string | undefined => process.env[name] || undefined;

export function requiredSetting(name: keyof Environment): string {
  const value = setting(name);
  if (value === undefined) throw new RetentionError("permanent", `The function's ${name} is not set.`);
  return value;
}

export const readDeployedFile = (name: string): string =>
  readFileSync(join(process.env.LAMBDA_TASK_ROOT ?? ".", name), "utf8");

export const CHECK_RESOURCE = "Custom::PgRetentionCheck";
export const CHECK_MODES = ["warn", "fail"] as const;
export type CheckMode = (typeof CHECK_MODES)[number];

/** The producer's alias for applications. Through it, `start` is the only command. */
export const ON_DEMAND_ALIAS = "on-demand";
/** The same for `erase`. */
export const ERASURE_ALIAS = "erasure";
export const START_DETAIL_TYPE = "Start pg-retention run";
