import {
  AwsError,
  arn,
  json,
  type Operation,
  type Reply,
  type Request,
  refuseInJson,
  type Service,
  unsupported,
} from "./service.ts";

/** What a function returned or, where it `failed`, Lambda's `{ errorType, errorMessage }`. */
export interface Outcome {
  failed: boolean;
  payload: unknown;
}

export type Invoke = (event: unknown) => Promise<Outcome>;

/** Of a request or a reply. An asynchronous event may be a sixth of that. */
export const MOST_PAYLOAD_BYTES = 6 * 2 ** 20;

/** Lambda tries an asynchronous event twice more. */
const ASYNC_ATTEMPTS = 3;

export class Lambda implements Service {
  readonly functions = new Map<string, Invoke>();
  /** Asynchronous events that failed every attempt: those that an on-failure destination would get. */
  readonly abandoned: { name: string; event: unknown; error: unknown }[] = [];
  readonly refuse = refuseInJson;
  readonly #running = new Set<Promise<void>>();

  /** Resolves once every asynchronous event has been handled or abandoned. */
  async settled(): Promise<void> {
    while (this.#running.size > 0) await Promise.all(this.#running);
  }

  invokeLater(name: string, event: unknown): void {
    const running = this.#retry(name, this.#function(name), event).finally(() =>
      this.#running.delete(running),
    );
    this.#running.add(running);
  }

  read({ url, headers, body }: Request): Operation {
    const [, target] = url.pathname.match(/^\/2015-03-31\/functions\/([^/]+)\/invocations$/) ?? [];
    const name = decodeURIComponent(target ?? unsupported(url.pathname)).replace(/^arn:.*:function:/, "");
    const event: unknown = JSON.parse(body || "{}");
    const later = headers["x-amz-invocation-type"] === "Event";
    return {
      name: "Invoke",
      input: { FunctionName: name, InvocationType: later ? "Event" : "RequestResponse", Payload: event },
      needs: [{ action: "lambda:InvokeFunction", resource: arn("lambda", `function:${name}`) }],
      perform: async (): Promise<Reply> => {
        if (Buffer.byteLength(body) > MOST_PAYLOAD_BYTES / (later ? 6 : 1)) {
          throw new AwsError("RequestEntityTooLargeException", "The request is too large.", 413);
        }
        if (later) {
          this.invokeLater(name, event);
          return { status: 202, body: "" };
        }
        const { failed, payload } = await this.#function(name)(event);
        return { ...json(payload ?? null), headers: failed ? { "x-amz-function-error": "Unhandled" } : {} };
      },
    };
  }

  async #retry(name: string, invoke: Invoke, event: unknown, attempt = 1): Promise<void> {
    const { failed, payload } = await invoke(event);
    if (failed && attempt < ASYNC_ATTEMPTS) return this.#retry(name, invoke, event, attempt + 1);
    if (failed) this.abandoned.push({ name, event, error: payload });
  }

  #function(name: string): Invoke {
    const invoke = this.functions.get(name);
    if (!invoke) throw new AwsError("ResourceNotFoundException", `Function not found: ${name}`, 404);
    return invoke;
  }
}
