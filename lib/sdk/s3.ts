import { createHash } from "node:crypto";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { S3Client, type S3ClientConfig } from "@aws-sdk/client-s3";
import { RetentionError } from "../core/errors.ts";
import { endpointInUse, foreignEndpoint, type S3Place } from "./place.ts";
import { storeKeys } from "./store-keys.ts";

/** A client for Amazon's S3, or for another store that speaks it. */
export function s3Client(place: S3Place, settings: S3ClientConfig): S3Client {
  const { endpoint, region } = place;
  if (!foreignEndpoint(endpointInUse(place)))
    return new S3Client({ endpoint, region, followRegionRedirects: true, ...settings });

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
  client.middlewareStack.add(
    (next) => async (args) => {
      const result = await next(args);
      await refuseWebPage(result.response as Response, foreignEndpoint(endpointInUse(place)));
      return result;
    },
    { step: "deserialize", priority: "low" },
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

/**
 * A site or a proxy may answer any request with a page. The SDK reads that as a reply with no error and no object in it,
 * so the rows would go and their objects stay. Content-Type cannot tell, since some stores call their XML text/html.
 */
async function refuseWebPage(response: Response, endpoint: string | undefined): Promise<void> {
  if (response.statusCode >= 300) return;
  const body = await buffer(response.body);
  response.body = Readable.from(body, { objectMode: false });
  if (!/<(!doctype )?html[\s>]/i.test(body.toString())) return;
  throw new RetentionError(
    "permanent",
    `${endpoint} answered with a web page. Give the address of the store's S3 API as the endpoint.`,
    "NotAStore",
  );
}
