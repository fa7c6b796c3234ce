import type { IncomingHttpHeaders } from "node:http";
import { ACCOUNT, REGION } from "../offline.ts";

export interface Request {
  method: string;
  url: URL;
  /** As it was sent: `url` has resolved any `..`, which in an S3 key means nothing. */
  path: string;
  headers: IncomingHttpHeaders;
  body: string;
  bytes: Buffer;
}

export interface Reply {
  status: number;
  headers?: Record<string, string>;
  body: string;
}

/** What IAM must allow. `context` holds the condition keys that the service would supply. */
export interface Permission {
  action: string;
  resource: string;
  context?: Record<string, string>;
}

/** A request, understood but not yet carried out. */
export interface Operation {
  name: string;
  input: unknown;
  needs: Permission[];
  perform(): Reply | Promise<Reply>;
}

export interface Service {
  read(request: Request): Operation;
  /** An error in the service's own protocol. */
  refuse(error: AwsError): Reply;
}

/** The others are 400, even Rekognition's not-found. */
const STATUS: Record<string, number> = {
  AccessDenied: 403,
  NoSuchBucket: 404,
  InternalError: 500,
  InternalServerError: 500,
  InternalServiceError: 500,
  ThrottlingException: 500,
  ServiceUnavailable: 503,
  SlowDown: 503,
};

export class AwsError extends Error {
  readonly status: number;

  constructor(name: string, message = name, status = STATUS[name] ?? 400) {
    super(message);
    this.name = name;
    this.status = status;
  }
}

export const arn = (service: string, resource: string): string =>
  `arn:aws:${service}:${REGION}:${ACCOUNT}:${resource}`;

/** The operation's name, in the JSON protocols. */
export const targetOf = ({ headers }: Request): string => `${headers["x-amz-target"]}`.replace(/^.*\./, "");

export function json(value: unknown, status = 200): Reply {
  return { status, headers: { "content-type": "application/x-amz-json-1.1" }, body: JSON.stringify(value) };
}

export function refuseInJson({ name, message, status }: AwsError): Reply {
  return json({ __type: name, message }, status);
}

export function unsupported(operation: string): never {
  throw new AwsError("UnknownOperationException", `The local stack has no stand-in for ${operation}.`);
}
