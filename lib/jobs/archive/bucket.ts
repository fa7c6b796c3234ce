import { randomUUID } from "node:crypto";
import { open, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Readable } from "node:stream";
import { PutObjectCommand } from "@aws-sdk/client-s3";
import { RetentionError } from "../../core/errors.ts";
import { callAws } from "../../sdk/errors.ts";
import type { S3Place } from "../../sdk/place.ts";
import { s3Client } from "../../sdk/s3.ts";
import type { Store } from "./store.ts";
import { bytesOf } from "./store.ts";

/** The job retries. Left alone, the SDK warns on the console that it cannot. */
const QUIET = { debug() {}, info() {}, warn() {}, error() {} };

export function bucketStore({ bucket, prefix }: { bucket: string; prefix: string }, place: S3Place): Store {
  const client = s3Client(place, { maxAttempts: 1, logger: QUIET });
  const location = `s3://${bucket}/${prefix}`;
  return {
    location: place.endpoint ? `${location} (${place.endpoint})` : location,
    async begin(name) {
      const draft = join(tmpdir(), `pg-retention-${randomUUID()}`);
      const file = await open(draft, "wx+", 0o600);
      // With no name, it is gone as soon as this process is, however that ends.
      await rm(draft);
      return {
        file,
        async publish({ bytes, sha256, md5 }, abortSignal) {
          const checksum = sha256.toString("base64");
          const command = new PutObjectCommand({
            Bucket: bucket,
            Key: prefix + name,
            ContentType: "application/vnd.apache.parquet",
            ContentLength: bytes,
            ChecksumSHA256: checksum,
            ContentMD5: md5.toString("base64"),
          });
          // A request that is redirected to the bucket's region needs its body from the start again.
          command.middlewareStack.add(
            (next) => (args) =>
              next({
                ...args,
                input: { ...args.input, Body: Readable.from(bytesOf(file), { objectMode: false }) },
              }),
            { step: "initialize", priority: "low" },
          );
          const doing = `write ${JSON.stringify(location + name)}`;
          const { ChecksumSHA256, ETag } = await callAws(
            doing,
            () => client.send(command, { abortSignal }),
            place.endpoint,
          );
          // A store that does not know the checksum ignores it, and then the ETag must be the MD5.
          if (ChecksumSHA256 ? ChecksumSHA256 === checksum : ETag?.includes(md5.toString("hex"))) return;
          throw new RetentionError(
            "permanent",
            `Could not ${doing}: the store did not confirm its checksum.`,
          );
        },
        end: () => file.close(),
      };
    },
  };
}
