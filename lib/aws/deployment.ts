import type { Engine } from "../engine/ports.ts";
import { parsePolicyObject } from "../policy/parse.ts";
import { credentialsCache } from "./credentials.ts";
import { withDatabase } from "./database.ts";
import { POLICY_FILE, readDeployedFile } from "./environment.ts";
import { once } from "./once.ts";
import { awsResources } from "./resources.ts";
import type { Telemetry } from "./telemetry.ts";

const file = once(() => parsePolicyObject(JSON.parse(readDeployedFile(POLICY_FILE))));
const credentials = once(credentialsCache);
const resources = once(awsResources);

/** Lends `work` the engine that the construct deployed, for one invocation. */
export function withEngine<T>({ observe }: Telemetry, work: (engine: Engine) => Promise<T>): Promise<T> {
  return withDatabase(credentials(), (database) =>
    work({ database, file: file(), resources: resources(), observe }),
  );
}
