import { createHash } from "node:crypto";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { S3Client, type S3ClientConfig } from "@aws-sdk/client-s3";
import { RetentionError } from "../core/errors.ts";
import { endpointInUse, foreignEndpoint, type S3Place } from "./place.ts";
import { storeKeys } from "./store-keys.ts";

/** A client for Amazon's S3, or for another store that speaks it. */
export function s3Client(place: S3Place, settings: S3ClientConfig): S3Client {
  const foreign = foreignEndpoint(endpointInUse(place));
  const client = foreign
    ? foreignClient(place, settings)
    : new S3Client({
        endpoint: place.endpoint,
        region: place.region,
        followRegionRedirects: true,
        ...settings,
      });
  client.middlewareStack.add(
    (next, { commandName = "" }) =>
      async (args) => {
        const result = await next(args);
        await requireS3Answer(result.response as Response, commandName, foreign);
        return result;
      },
    { step: "deserialize", priority: "low" },
  );
  return client;
}

function foreignClient({ endpoint, region }: S3Place, settings: S3ClientConfig): S3Client {
  const client = new S3Client({
    endpoint,
    credentials: endpoint ? storeKeys() : undefined,
    // A signature needs a region, though many stores have none.
    region: region ?? (endpoint && (process.env.AWS_REGION || "us-east-1")),
    // Such a store seldom has a DNS name for each bucket, and may not know Amazon's newer checksums.
    forcePathStyle: true,
    requestChecksumCalculation: "WHEN_REQUIRED",
    responseChecksumValidation: "WHEN_REQUIRED",
    ...settings,
  });
  client.middlewareStack.add(
    (next, { commandName }) =>
      (args) => {
        if (commandName === "DeleteObjectsCommand") useMd5(args.request as Request);
        return next(args);
      },
    { step: "build", priority: "low" },
  );
  return client;
}

interface Request {
  headers: Record<string, string>;
  body: string;
}

/** DeleteObjects must carry a checksum. Every store takes Content-MD5, and some take no other. */
function useMd5(request: Request): void {
  const others = Object.entries(request.headers).filter(([name]) => !/^x-amz-(sdk-)?checksum-/i.test(name));
  const md5 = createHash("md5").update(request.body).digest("base64");
  request.headers = { ...Object.fromEntries(others), "content-md5": md5 };
}

interface Response {
  statusCode: number;
  body: Readable;
}

/** How S3's own reply to each command is known. An upload is confirmed by its checksum. */
const CONFIRMATIONS: Record<string, (root: string | undefined, status: number) => boolean> = {
  DeleteObjectCommand: (_, status) => status === 204,
  DeleteObjectsCommand: (root) => root === "DeleteResult",
  ListObjectsV2Command: (root) => root === "ListBucketResult",
  ListObjectVersionsCommand: (root) => root === "ListVersionsResult",
};

/**
 * A site or a proxy may answer 200 to any request. The SDK reads that as a reply with no error and no object in it,
 * so the rows would go and their objects stay. Content-Type cannot tell, since some stores call their XML text/html.
 */
async function requireS3Answer(response: Response, command: string, endpoint?: string): Promise<void> {
  if (response.statusCode >= 300) return;
  const bytes = await buffer(response.body);
  response.body = Readable.from(bytes, { objectMode: false });
  const body = bytes.toString().trim();
  const root = rootOf(body);
  if (root === "Error") {
    // S3 reports a failure in this way when it has already sent its status. The SDK reads the code from the body.
    response.statusCode = 503;
    return;
  }
  const isPage = /<(!doctype )?html[\s>]/i.test(body);
  const confirms = CONFIRMATIONS[command];
  if (confirms ? confirms(root, response.statusCode) : !isPage) return;
  const what = isPage ? "a web page" : body ? "something else" : "nothing";
  throw new RetentionError(
    "permanent",
    `${endpoint ?? "The endpoint"} answered with ${what} in place of S3's reply. Give the address of the store's S3 API as the endpoint.`,
    "NotAStore",
  );
}

/** The name of an XML document's outermost element, if the document is not cut short. */
function rootOf(xml: string): string | undefined {
  const [, root, isEmpty] = /^(?:<\?[^>]*>\s*|<!--[^>]*>\s*)*<(\w+)[^>]*?(\/)?>/.exec(xml) ?? [];
  return isEmpty || xml.endsWith(`</${root}>`) ? root : undefined;
}
