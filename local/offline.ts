import { devNull } from "node:os";

export const REGION = "us-east-1";
/** The account that fauxqs puts in its queues' ARNs. */
export const ACCOUNT = "000000000000";

/** Settings under which an AWS client talks to `endpoint` and to nothing else, as `caller`. */
export function offlineEnvironment(endpoint: string, caller = "local"): Record<string, string> {
  return {
    AWS_ENDPOINT_URL: endpoint,
    AWS_REGION: REGION,
    AWS_ACCESS_KEY_ID: caller,
    AWS_SECRET_ACCESS_KEY: "local",
    AWS_CONFIG_FILE: devNull,
    AWS_SHARED_CREDENTIALS_FILE: devNull,
    AWS_EC2_METADATA_DISABLED: "true",
    AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED: "true",
    CDK_DISABLE_CLI_TELEMETRY: "true",
    CDK_DISABLE_VERSION_CHECK: "true",
  };
}

/** Makes this process, and what it starts, forget the user's own AWS account and database. */
export function goOffline(endpoint: string): void {
  for (const name of Object.keys(process.env)) {
    if (/^(AWS_|CDK_|PG[A-Z]|DATABASE_URL$)/.test(name)) delete process.env[name];
  }
  Object.assign(process.env, offlineEnvironment(endpoint));
}
