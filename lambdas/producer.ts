import type { Context } from "aws-lambda";
import { execute } from "../lib/aws/commands.ts";
import { deadlineOf, TO_WIND_UP_MS } from "../lib/aws/deadline.ts";
import { deployment } from "../lib/aws/deployment.ts";
import { ERASURE_ALIAS, ON_DEMAND_ALIAS, requiredSetting } from "../lib/aws/environment.ts";
import { parseCommand, type Reply, withoutKeys } from "../lib/aws/protocol.ts";
import { sqsQueue } from "../lib/aws/queue.ts";
import { fitted } from "../lib/aws/reply.ts";
import { telemetryOf } from "../lib/aws/telemetry.ts";
import { asFailure, refused } from "../lib/core/errors.ts";
import { once } from "../lib/core/once.ts";

/** The one command that each alias takes. */
const ALIASES = Object.entries({ [ON_DEMAND_ALIAS]: "start", [ERASURE_ALIAS]: "erase" });

const withEngine = deployment();
const queue = once(() => sqsQueue(requiredSetting("QUEUE_URL")));

export async function handler(event: unknown, context: Context): Promise<Reply> {
  const telemetry = telemetryOf(context);
  const deadline = deadlineOf(context, TO_WIND_UP_MS);
  let attended = false;
  try {
    const command = parseCommand(event);
    const qualifier = context.invokedFunctionArn.split(":")[7];
    const [alias, only] = ALIASES.find(([name]) => name === qualifier) ?? [];
    if (alias && command.command !== only)
      throw refused(`The ${alias} alias takes only the command "${only}".`);
    attended = !alias && command.command !== "scheduled" && command.command !== "start";
    telemetry.logger.info("request", { request: withoutKeys(command) });

    const result = await withEngine(telemetry, deadline, (engine) =>
      execute(command, { engine, queue: queue(), telemetry, deadline, requestId: context.awsRequestId }),
    );
    return { ok: true, result: fitted(result) };
  } catch (thrown) {
    const error = asFailure(thrown);
    telemetry.logFailure("request failed", error);
    // An operator reads the reply. For the rest, only a throw brings Lambda's retries and the alarm.
    if (!attended) throw error;
    return { ok: false, error: { kind: error.kind, message: error.message, code: error.code } };
  }
}
