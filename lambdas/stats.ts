import type { Context, LambdaFunctionURLEvent, LambdaFunctionURLResult } from "aws-lambda";
import * as z from "zod";
import { deadlineOf, TO_ANSWER_MS } from "../lib/aws/deadline.ts";
import { deployment } from "../lib/aws/deployment.ts";
import { monitor } from "../lib/aws/monitor.ts";
import { telemetryOf } from "../lib/aws/telemetry.ts";
import { stats } from "../lib/commands/stats.ts";
import { asFailure, refused } from "../lib/core/errors.ts";

const withEngine = deployment();

const parameters = z.strictObject({
  since: z.string().default("24 hours"),
  policy: z.string().min(1).optional(),
  tenant: z.string().min(1).optional(),
});

/** The admin endpoint, and the timer that publishes the same figures for the alarms. */
export async function handler(
  event: LambdaFunctionURLEvent | { command: "monitor" },
  context: Context,
): Promise<LambdaFunctionURLResult | undefined> {
  const telemetry = telemetryOf(context);
  const deadline = deadlineOf(context, TO_ANSWER_MS);
  try {
    if ("command" in event) {
      await withEngine(telemetry, deadline, (engine) => monitor(engine, telemetry));
      return undefined;
    }
    if (event.requestContext.http.method !== "GET") return json(405, { error: "Use GET." });
    const filter = filterOf(event);
    return json(200, await withEngine(telemetry, deadline, ({ database }) => stats(database, filter)));
  } catch (thrown) {
    const error = asFailure(thrown);
    telemetry.logFailure("stats failed", error);
    if ("command" in event) throw error;
    return json(error.kind === "refused" ? 400 : 503, { error: error.message });
  }
}

function filterOf({ queryStringParameters }: LambdaFunctionURLEvent): Parameters<typeof stats>[1] {
  const parsed = parameters.safeParse(queryStringParameters ?? {});
  if (!parsed.success) {
    throw refused("The parameters are since, policy and tenant, and none may be empty.");
  }
  const { since, policy, tenant } = parsed.data;
  return { since, policies: policy?.split(","), tenant };
}

const json = (statusCode: number, body: object): LambdaFunctionURLResult => ({
  statusCode,
  headers: { "content-type": "application/json", allow: "GET" },
  body: JSON.stringify(body),
});
