import { setTimeout as sleep } from "node:timers/promises";
import type { CdkCustomResourceEvent, CdkCustomResourceResponse, Context } from "aws-lambda";
import { deadlineOf, TO_ANSWER_MS } from "../lib/aws/deadline.ts";
import { deployment } from "../lib/aws/deployment.ts";
import { CHECK_RESOURCE, setting } from "../lib/aws/environment.ts";
import { telemetryOf } from "../lib/aws/telemetry.ts";
import { verdictOn } from "../lib/aws/verdict.ts";
import { check } from "../lib/commands/check.ts";
import { migrate } from "../lib/commands/migrate.ts";
import { asFailure, refused } from "../lib/core/errors.ts";
import { mustStop } from "../lib/core/limits.ts";
import type { Engine } from "../lib/engine/engine.ts";
import { MAX_ATTEMPTS, retryDelay } from "../lib/engine/worker/retry.ts";

/** Runs at deployment. Deleting the stack leaves the schema, whose log and undo records may be wanted. */
export async function handler(
  event: CdkCustomResourceEvent,
  context: Context,
): Promise<CdkCustomResourceResponse> {
  if (event.RequestType === "Delete") return {};

  const telemetry = telemetryOf(context);
  const deadline = deadlineOf(context, TO_ANSWER_MS);

  /** A database that the same deployment has made or changed may not answer at first. */
  async function patiently<T>(work: (engine: Engine) => Promise<T>, attempt = 1): Promise<T> {
    try {
      return await deployment()(telemetry, deadline, work);
    } catch (error) {
      const { kind } = asFailure(error);
      if (kind === "permanent" || kind === "refused" || attempt === MAX_ATTEMPTS || mustStop({ deadline }))
        throw error;
      await sleep(1000 * retryDelay("transient", attempt));
      return patiently(work, attempt + 1);
    }
  }

  if (event.ResourceType === CHECK_RESOURCE) {
    const { ok, problems, verdict } = await verdictOn(patiently(check));
    telemetry.logger[ok ? "info" : "error"]("checked", { ok, problems });
    // An Update may be part of a rollback, which must not fail.
    if (!ok && event.RequestType === "Create" && event.ResourceProperties.Mode === "fail")
      throw refused(verdict);
    return { PhysicalResourceId: "retention-check", Data: { Verdict: verdict } };
  }

  try {
    const consent = { subscribersMigratedTo: setting("SUBSCRIBERS_MIGRATED_TO") };
    telemetry.logger.info("migrated", await patiently(({ database }) => migrate(database, consent)));
    return { PhysicalResourceId: "retention-schema", Data: { DeployedAt: new Date().toISOString() } };
  } catch (thrown) {
    const error = asFailure(thrown);
    telemetry.logFailure("migration failed", error);
    throw error;
  }
}
