import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { MOST_PAYLOAD_BYTES, type Outcome } from "../aws/lambda.ts";
import { arn } from "../aws/service.ts";
import { offlineEnvironment } from "../offline.ts";
import type { Resource } from "./template.ts";

const RUNTIME = fileURLToPath(new URL("runtime.js", import.meta.url));
const OUTCOME = "OUTCOME ";
const TOO_LARGE: Outcome = {
  failed: true,
  payload: {
    errorType: "Function.ResponseSizeTooLarge",
    errorMessage: "Response payload size exceeded maximum allowed payload size.",
  },
};

export interface Code {
  resource: Resource<"AWS::Lambda::Function">;
  /** Holds the template's assets. */
  folder: string;
}

export interface Host {
  endpoint: string;
  /** The Node binary. */
  node: string;
}

export interface Invocation {
  /** The X-Ray header, which the SDK passes on to what the function calls. */
  trace?: string;
  alias?: string;
}

/** A function of the template. As on Lambda, a process serves one invocation at a time and is kept warm. */
export class LocalFunction {
  readonly name: string;
  /** Every line that it has written. */
  readonly logs: string[] = [];
  /** What an invocation is given. Lower it to bring the handler's deadline near. */
  timeoutMs: number;
  readonly #host: Host;
  readonly #instances = new Set<Instance>();
  #code: Code;

  constructor(code: Code, host: Host) {
    this.name = code.resource.id;
    this.timeoutMs = (code.resource.Timeout ?? 3) * 1000;
    this.#code = code;
    this.#host = host;
  }

  async invoke(event: unknown, { trace = "Root=local", alias }: Invocation = {}): Promise<Outcome> {
    const instance = [...this.#instances].find(({ idle }) => idle) ?? this.#start();
    this.#instances.add(instance);
    const context = {
      awsRequestId: randomUUID(),
      functionName: this.name,
      invokedFunctionArn: arn("lambda", `function:${this.name}${alias ? `:${alias}` : ""}`),
    };
    const timeout = setTimeout(() => instance.kill(), this.timeoutMs);
    const outcome = await instance.invoke({ event, context, trace, timeLeftMs: this.timeoutMs });
    clearTimeout(timeout);
    if (!instance.alive) this.#instances.delete(instance);
    return Buffer.byteLength(JSON.stringify(outcome.payload ?? null)) > MOST_PAYLOAD_BYTES
      ? TOO_LARGE
      : outcome;
  }

  /** Sends SIGKILL to the processes that are serving an invocation. */
  async crash(): Promise<void> {
    await Promise.all([...this.#instances].filter(({ idle }) => !idle).map((instance) => instance.kill()));
  }

  /** Ends every process, so that the next invocation is a cold start. */
  async stop(): Promise<void> {
    const instances = [...this.#instances];
    this.#instances.clear();
    await Promise.all(instances.map((instance) => instance.kill()));
  }

  /** Unlike Lambda, it does not let the old code finish. */
  update(code: Code): Promise<void> {
    this.#code = code;
    return this.stop();
  }

  #start(): Instance {
    const { resource, folder } = this.#code;
    const root = join(folder, `asset.${resource.Code.S3Key.replace(/\.zip$/, "")}`);
    const { MemorySize = 128 } = resource;
    const env = {
      ...resource.Environment?.Variables,
      ...offlineEnvironment(this.#host.endpoint, this.name),
      AWS_LAMBDA_FUNCTION_NAME: this.name,
      AWS_LAMBDA_FUNCTION_MEMORY_SIZE: `${MemorySize}`,
      LAMBDA_TASK_ROOT: root,
      _HANDLER: resource.Handler,
    };
    // As on Lambda, V8 is told of the limit, so that it collects garbage before it gets there.
    const heap = `--max-old-space-size=${Math.floor(0.9 * MemorySize)}`;
    return new Instance(spawn(this.#host.node, [heap, RUNTIME], { cwd: root, env }), this.logs);
  }
}

class Instance {
  alive = true;
  readonly #child: ChildProcessWithoutNullStreams;
  readonly #closed: Promise<void>;
  #settle: ((outcome: Outcome) => void) | undefined;

  constructor(child: ChildProcessWithoutNullStreams, logs: string[]) {
    this.#child = child;
    createInterface(child.stderr).on("line", (line) => logs.push(line));
    createInterface(child.stdout).on("line", (line) => {
      if (line.startsWith(OUTCOME)) this.#finish(JSON.parse(line.slice(OUTCOME.length)));
      else logs.push(line);
    });
    // Writing to a process that has just died fails; `close` reports the death.
    child.stdin.on("error", (error) => logs.push(error.message));
    this.#closed = new Promise((resolve) => {
      child.on("close", (code, signal) => {
        const errorMessage = `Runtime exited with ${signal ?? code}`;
        this.alive = false;
        logs.push(errorMessage);
        this.#finish({ failed: true, payload: { errorType: "Runtime.ExitError", errorMessage } });
        resolve();
      });
    });
  }

  get idle(): boolean {
    return this.alive && !this.#settle;
  }

  invoke(request: object): Promise<Outcome> {
    return new Promise((resolve) => {
      this.#settle = resolve;
      this.#child.stdin.write(`${JSON.stringify(request)}\n`);
    });
  }

  kill(): Promise<void> {
    this.alive = false;
    this.#child.kill("SIGKILL");
    return this.#closed;
  }

  #finish(outcome: Outcome): void {
    this.#settle?.(outcome);
    this.#settle = undefined;
  }
}
