import { lambdaHandlers } from "../actions/call/lambda.ts";
import { parsePolicyObject } from "../actions/index.ts";
import { once } from "../core/once.ts";
import { type Engine, engineOf, newMemory } from "../engine/engine.ts";
import { credentialsCache } from "./credentials.ts";
import { withDatabase } from "./database.ts";
import { endingAt } from "./deadline.ts";
import { POLICY_FILE, readDeployedFile, setting } from "./environment.ts";
import type { Telemetry } from "./telemetry.ts";

/** Lends `work` the engine that the construct deployed, for one invocation. No statement runs long past `deadline`. */
export type WithEngine = <T>(
  telemetry: Telemetry,
  deadline: number,
  work: (engine: Engine) => Promise<T>,
) => Promise<T>;

/** A function makes one when it loads, and so keeps the policies, the secret and the memory while it is warm. */
export function deployment(): WithEngine {
  const file = once(() =>
    parsePolicyObject(JSON.parse(readDeployedFile(POLICY_FILE)), {
      values: JSON.parse(setting("POLICY_VARIABLES") ?? "{}"),
      source: "the construct's variables",
    }),
  );
  const handlers = lambdaHandlers(JSON.parse(setting("HANDLER_ARNS") ?? "{}"));
  const [credentials, memory] = [credentialsCache(), newMemory(handlers)];
  return ({ observe }, deadline, work) =>
    withDatabase(credentials, (database) =>
      work(
        engineOf({
          database: endingAt(deadline, database),
          file: file(),
          observe,
          memory,
          deployedAt: setting("DEPLOYED_AT"),
        }),
      ),
    );
}
