import { setTimeout as sleep } from "node:timers/promises";
import type { CdkCustomResourceEvent, CdkCustomResourceResponse, Context } from "aws-lambda";
import { credentialsCache } from "../lib/aws/credentials.ts";
import { withDatabase } from "../lib/aws/database.ts";
import { setting } from "../lib/aws/environment.ts";
import { telemetryOf } from "../lib/aws/telemetry.ts";
import { migrate } from "../lib/commands/migrate.ts";
import { asFailure } from "../lib/core/errors.ts";
import { MAX_ATTEMPTS, retryDelay } from "../lib/worker/retry.ts";

/** Runs at deployment. Deleting the stack leaves the schema, whose log and undo records may be wanted. */
export async function handler(
  event: CdkCustomResourceEvent,
  context: Context,
): Promise<CdkCustomResourceResponse> {
  if (event.RequestType === "Delete") return {};

  const telemetry = telemetryOf(context);
  try {
    telemetry.logger.info("migrated", await migratePatiently());
    return { PhysicalResourceId: "retention-schema" };
  } catch (thrown) {
    const error = asFailure(thrown);
    telemetry.logFailure("migration failed", error);
    throw error;
  }
}

/** A paused Aurora Serverless takes longer to wake than one connection waits. */
async function migratePatiently(attempt = 1): Promise<{ applied: string[] }> {
  const consent = { subscribersMigratedTo: setting("SUBSCRIBERS_MIGRATED_TO") };
  try {
    return await withDatabase(credentialsCache(), (database) => migrate(database, consent));
  } catch (error) {
    const { kind } = asFailure(error);
    if (kind === "permanent" || kind === "refused" || attempt === MAX_ATTEMPTS) throw error;
    await sleep(1000 * retryDelay("transient", attempt));
    return migratePatiently(attempt + 1);
  }
}
