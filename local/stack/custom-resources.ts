import { isDeepStrictEqual } from "node:util";
import type { CdkCustomResourceResponse } from "aws-lambda";
import { CHECK_RESOURCE } from "../../lib/aws/environment.ts";
import type { LocalFunction } from "./function.ts";
import { nameOf, type Template } from "./template.ts";

/** In the order in which the template makes them. */
const TYPES = ["Custom::PgRetentionSchema", CHECK_RESOURCE] as const;

/** CloudFormation's limit for the answer, less what the CDK's provider adds to it. */
const MOST_ANSWER_BYTES = 4096 - 1024;

interface Deployed {
  ResourceType: string;
  ResourceProperties: object;
  PhysicalResourceId?: string;
}

/** CloudFormation calls the CDK's provider, which passes the event on to the function that it names. */
export function migrationOf(template: Template): string {
  const { ServiceToken } = template.one("Custom::PgRetentionSchema");
  const provider = template.one("AWS::Lambda::Function", nameOf(ServiceToken));
  return nameOf(`${provider.Environment?.Variables.USER_ON_EVENT_FUNCTION_ARN}`);
}

/** Sends `handler` the events that CloudFormation would, to get from one template to the next. */
export class CustomResources {
  /** What each last answered, by logical id. */
  readonly attributes = new Map<string, Record<string, string>>();
  readonly events: { RequestType: string; ResourceType: string }[] = [];
  readonly #deployed = new Map<string, Deployed>();

  /** With no template, the stack is being deleted. */
  async change(handler: LocalFunction, template?: Template): Promise<void> {
    const wanted = TYPES.flatMap((type) => template?.all(type).map((resource) => ({ type, resource })) ?? []);
    for (const { type: ResourceType, resource } of wanted) {
      const { id, ...ResourceProperties } = resource;
      const old = this.#deployed.get(id);
      if (old && isDeepStrictEqual(old.ResourceProperties, ResourceProperties)) continue;
      // Recorded first, since a rollback also undoes a request that failed.
      const next: Deployed = { ...old, ResourceType, ResourceProperties };
      this.#deployed.set(id, next);
      const event = { ...next, OldResourceProperties: old?.ResourceProperties };
      const { PhysicalResourceId, Data = {} } = await this.#send(handler, old ? "Update" : "Create", event);
      next.PhysicalResourceId = PhysicalResourceId;
      this.attributes.set(id, Data);
    }
    for (const [id, old] of [...this.#deployed].reverse()) {
      if (wanted.some(({ resource }) => resource.id === id)) continue;
      await this.#send(handler, "Delete", old);
      this.#deployed.delete(id);
    }
  }

  async #send(
    handler: LocalFunction,
    RequestType: string,
    event: Deployed,
  ): Promise<CdkCustomResourceResponse> {
    const { ResourceType, PhysicalResourceId: known } = event;
    this.events.push({ RequestType, ResourceType });
    const { failed, payload } = await handler.invoke({ RequestType, ...event });
    const text = JSON.stringify(payload);
    const answer = payload as CdkCustomResourceResponse;
    const fault = (cause: string) => new Error(`The ${RequestType} of ${ResourceType} failed: ${cause}`);
    if (failed) throw fault(text);
    if (Buffer.byteLength(text) > MOST_ANSWER_BYTES) throw fault("Response object is too long.");
    if (known && (answer.PhysicalResourceId ?? known) !== known) throw fault("its physical id has changed.");
    return answer;
  }
}
