import type { CdkCustomResourceEvent, CdkCustomResourceResponse, Context } from "aws-lambda";
import { credentialsCache } from "../lib/aws/credentials.ts";
import { withDatabase } from "../lib/aws/database.ts";
import { telemetryOf } from "../lib/aws/telemetry.ts";
import { migrate } from "../lib/engine/migrate.ts";
import { asFailure } from "../lib/postgres/failure.ts";

/** Runs at deployment. Deleting the stack leaves the schema, whose log and undo records may be wanted. */
export async function handler(
  event: CdkCustomResourceEvent,
  context: Context,
): Promise<CdkCustomResourceResponse> {
  if (event.RequestType === "Delete") return {};

  const telemetry = telemetryOf(context);
  try {
    telemetry.logger.info("migrated", await withDatabase(credentialsCache(), migrate));
    return { PhysicalResourceId: "retention-schema" };
  } catch (thrown) {
    const error = asFailure(thrown);
    telemetry.logFailure("migration failed", error);
    throw error;
  }
}
