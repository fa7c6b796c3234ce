import * as z from "zod";
import { mapping, name, refuse } from "../../policy/schema/fields.ts";
import { BUCKET_NAME, DIRECTORY_BUCKET, placeKeys } from "../../policy/schema/store.ts";
import { withVariables } from "../../policy/schema/variable.ts";
import { foreignEndpoint, type S3Place } from "../../sdk/place.ts";
import { defineAction } from "../kind.ts";

export interface ArchiveDetails extends S3Place {
  to: string;
}

/** Undefined for a folder. The prefix is empty, or ends in a slash. */
export function bucketOf(to: string): { bucket: string; prefix: string } | undefined {
  const [, bucket, path = ""] = /^s3:\/\/([^/]*)\/?(.*)$/s.exec(to) ?? [];
  return bucket === undefined ? undefined : { bucket, prefix: path === "" ? "" : path.replace(/\/?$/, "/") };
}

function faultIn(to: string): string | undefined {
  const s3 = bucketOf(to);
  if (!s3) {
    if (to.startsWith("~")) return "starts with ~, which only a shell understands. Write the folder in full.";
    return /^[a-z][a-z\d+.-]+:/i.test(to) ? "must be s3://bucket/prefix/ or a folder." : undefined;
  }
  if (!BUCKET_NAME.test(s3.bucket)) return "must name a bucket, as in s3://my-archive/prefix/.";
  if (s3.bucket.endsWith("--x-s3")) return DIRECTORY_BUCKET;
  // It ends up in an IAM policy, where these would widen what is granted.
  return /[*?$]/.test(s3.prefix) ? "must have a plain prefix, without *, ? or $." : undefined;
}

const to = name.pipe(
  z.string().transform((text, context) => {
    const fault = faultIn(text);
    return fault ? refuse(context, fault) : text;
  }),
);

const schema = mapping({
  to: withVariables(to).describe("s3://bucket/prefix/, or a folder."),
  ...placeKeys,
})
  .transform((written, context): ArchiveDetails => {
    const isPlaced = written.endpoint !== undefined || written.region !== undefined;
    if (!isPlaced || bucketOf(written.to)) return written;
    return refuse(context, "is a folder, which has no region or endpoint. Write s3://bucket/prefix/.", [
      "to",
    ]);
  })
  .describe("Keep every row that a later delete takes in Parquet files.");

export const archiveAction = defineAction({
  schema,
  describe: ({ to, endpoint }) => `archive what is deleted to ${to}${endpoint ? ` (${endpoint})` : ""}`,
  traits: ({ to }) => ({ role: "archive", to }),
  permissions({ to, endpoint }) {
    const s3 = bucketOf(to);
    if (!s3 || foreignEndpoint(endpoint)) return [];
    return [
      { service: "s3", isGlobal: true, operations: ["PutObject"], resource: `${s3.bucket}/${s3.prefix}*` },
    ];
  },
  undeployable: ({ to }) =>
    bucketOf(to)
      ? undefined
      : "archives to a folder, and a Lambda function's disk does not last. Write s3://bucket/prefix/.",
});
