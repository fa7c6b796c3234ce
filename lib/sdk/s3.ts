import { createHash } from "node:crypto";
import { S3Client, type S3ClientConfig } from "@aws-sdk/client-s3";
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
