import type { CdkCustomResourceEvent, CdkCustomResourceResponse, Context } from "aws-lambda";
import { deadlineOf, TO_ANSWER_MS } from "../lib/aws/deadline.ts";
import { deployment } from "../lib/aws/deployment.ts";
import { CHECK_RESOURCE, setting } from "../lib/aws/environment.ts";
import { telemetryOf } from "../lib/aws/telemetry.ts";
import { verdictOn } from "../lib/aws/verdict.ts";
import { check } from "../lib/commands/check.ts";
import { migrate } from "../lib/commands/migrate.ts";
import { asFailure, refused } from "../lib/core/errors.ts";
import { isPassing, retrying } from "../lib/core/retry.ts";
import type { Engine } from "../lib/engine/engine.ts";

/** Runs at deployment. Deleting the stack leaves the schema, whose log and undo records may be wanted. */
export async function handler(
  event: CdkCustomResourceEvent,
  context: Context,
): Promise<CdkCustomResourceResponse> {
  if (event.RequestType === "Delete") return {};

  const telemetry = telemetryOf(context);
  const deadline = deadlineOf(context, TO_ANSWER_MS);

  /** A database that the same deployment has made or changed may not answer at first. */
  const patiently = <T>(work: (engine: Engine) => Promise<T>): Promise<T> =>
    retrying(() => deployment()(telemetry, deadline, work), isPassing, [2_000, 4_000, 8_000], { deadline });

  if (event.ResourceType === CHECK_RESOURCE) {
    const { ok, problems, verdict } = await verdictOn(patiently(check));
    telemetry.logger[ok ? "info" : "error"]("checked", { ok, problems });
    // An Update may be part of a rollback, which must not fail.
    if (!ok && event.RequestType === "Create" && event.ResourceProperties.Mode === "fail")
      throw refused(verdict);
    return { PhysicalResourceId: "retention-check", Data: { Verdict: verdict } };
  }

  const deployed = () => ({
    PhysicalResourceId: "retention-schema",
    Data: { DeployedAt: new Date().toISOString() },
  });
  try {
    const consent = { subscribersMigratedTo: setting("SUBSCRIBERS_MIGRATED_TO") };
    telemetry.logger.info("migrated", await patiently(({ database }) => migrate(database, consent)));
    return deployed();
  } catch (thrown) {
    const error = asFailure(thrown);
    telemetry.logFailure("migration failed", error);
    // A new migration or another database makes a new resource. An Update may be part of a rollback, which must not fail.
    if (event.RequestType === "Create") throw error;
    return deployed();
  }
}
