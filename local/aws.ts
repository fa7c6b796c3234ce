import { once } from "node:events";
import { createServer, type IncomingMessage } from "node:http";
import { buffer } from "node:stream/consumers";
import { Lambda } from "./aws/lambda.ts";
import { Rekognition } from "./aws/rekognition.ts";
import { S3 } from "./aws/s3.ts";
import { Secrets } from "./aws/secrets.ts";
import { AwsError, type Permission, type Reply, refuseInJson, type Service } from "./aws/service.ts";
import { Sqs } from "./aws/sqs.ts";
import { listen } from "./listen.ts";
import { offlineEnvironment } from "./offline.ts";

export interface Call {
  /** The access key that signed it. */
  caller: string;
  service: string;
  operation: string;
  input: unknown;
  needs: Permission[];
  /** Epoch milliseconds. */
  at: number;
  /** Of the reply, once there is one. */
  status?: number;
  /** The name of the error that it was answered with. */
  error?: string;
}

/** Stands between a call and its service. It may throw an `AwsError`, before `perform` or after. */
export type Interceptor = (call: Call, perform: () => Promise<Reply>) => Promise<Reply>;

export interface LocalAws {
  endpoint: string;
  /** Points the SDK at the endpoint. */
  env: Record<string, string>;
  sqs: Sqs;
  rekognition: Rekognition;
  s3: S3;
  secrets: Secrets;
  lambda: Lambda;
  calls: Call[];
  /** Returns a function that takes the interceptor out again. */
  intercept(interceptor: Interceptor): () => void;
  /**
   * Answers the next `times` calls with the error of that name. `which` is an operation, or the last part of
   * a resource's ARN, such as a collection's id. Returns a function that ends the fault.
   */
  fail(which: string, errorName: string, times?: number): () => void;
  stop(): Promise<void>;
}

/** Every AWS service that the product calls, behind one port of the loopback address. */
export async function startAws(): Promise<LocalAws> {
  const server = createServer({ keepAliveTimeout: 0 });
  const endpoint = `http://127.0.0.1:${await listen(server)}`;
  const [sqs, rekognition, s3] = [new Sqs(endpoint), new Rekognition(), new S3()];
  const [secrets, lambda] = [new Secrets(), new Lambda()];
  const services: Record<string, Service> = { sqs, rekognition, s3, secretsmanager: secrets, lambda };
  const interceptors = new Set<Interceptor>();
  const calls: Call[] = [];

  async function answer(request: IncomingMessage): Promise<Reply> {
    const { method = "GET", url = "/", headers } = request;
    const [, caller = "", name = ""] =
      headers.authorization?.match(/Credential=([^/]+)\/\d+\/[^/]+\/([^/]+)/) ?? [];
    const service = services[name];
    if (!service) return refuseInJson(new AwsError("UnknownService", `No stand-in for "${name}".`));
    const refuse = (error: Error) =>
      service.refuse(error instanceof AwsError ? error : new AwsError("StandInError", error.stack));

    try {
      const bytes = await buffer(request);
      const operation = service.read({
        method,
        url: new URL(url, endpoint),
        path: url.replace(/\?.*/, ""),
        headers,
        body: bytes.toString(),
        bytes,
      });
      const { input, needs } = operation;
      const call: Call = { caller, service: name, operation: operation.name, input, needs, at: Date.now() };
      calls.push(call);
      const through = async ([first, ...rest]: Interceptor[]): Promise<Reply> =>
        first ? first(call, () => through(rest)) : operation.perform();
      const reply = await through([...interceptors]).catch((error: Error) => {
        call.error = error.name;
        return refuse(error);
      });
      call.status = reply.status;
      return reply;
    } catch (error) {
      return refuse(error as Error);
    }
  }

  function intercept(interceptor: Interceptor): () => void {
    interceptors.add(interceptor);
    return () => void interceptors.delete(interceptor);
  }

  server.on("request", async (request, response) => {
    const { status, headers, body } = await answer(request);
    response.writeHead(status, headers).end(body);
  });

  return {
    endpoint,
    env: offlineEnvironment(endpoint),
    ...{ sqs, rekognition, s3, secrets, lambda },
    calls,
    intercept,
    fail: (which, errorName, times = Infinity) => intercept(failing(which, errorName, times)),
    async stop() {
      const closed = once(server.close(), "close");
      server.closeAllConnections();
      await Promise.all([closed, sqs.close()]);
    },
  };
}

function failing(which: string, errorName: string, times: number): Interceptor {
  const names = ({ resource }: Permission) =>
    resource.endsWith(`/${which}`) || resource.endsWith(`:${which}`);
  let failed = 0;
  return async (call, perform) => {
    if (failed >= times || !(call.operation === which || call.needs.some(names))) return perform();
    failed += 1;
    throw new AwsError(errorName);
  };
}
