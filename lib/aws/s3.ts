import {
  DeleteObjectsCommand,
  type _Error as KeyError,
  ListObjectVersionsCommand,
  type ListObjectVersionsOutput,
  paginateListObjectsV2,
  S3Client,
} from "@aws-sdk/client-s3";
import type { Deletion, Resources, StoredObject } from "../engine/ports.ts";
import { deleteDeadline, TIMEOUTS } from "./client.ts";
import { awsRefusal, callAws } from "./failure.ts";

export function s3(): Pick<Resources, "deleteObjects" | "listObjects"> {
  const settings = {
    followRegionRedirects: true,
    // An endpoint of one's own seldom has a DNS name for each bucket.
    forcePathStyle: Boolean(process.env.AWS_ENDPOINT_URL_S3 || process.env.AWS_ENDPOINT_URL),
  };
  const deleter = new S3Client({ ...settings, maxAttempts: 1 });
  const lister = new S3Client({ ...settings, ...TIMEOUTS });

  return {
    async deleteObjects(bucket, objects) {
      if (objects.length === 0) return [];
      const doing = `delete objects from bucket ${JSON.stringify(bucket)}`;
      const command = new DeleteObjectsCommand({
        Bucket: bucket,
        Delete: {
          Quiet: true,
          Objects: objects.map(({ key, versionId }) => ({ Key: key, VersionId: versionId })),
        },
      });
      const { Errors: errors = [] } = await callAws(doing, () => deleter.send(command, deleteDeadline()));

      // Silence means deleted, so an error that fits no object puts them all in doubt.
      const stray = errors.find((error) => !objects.some((object) => concerns(error, object)));
      if (stray) throw awsRefusal(doing, stray.Code ?? "UnknownError", 200);
      return objects.map((object) =>
        outcome(
          bucket,
          errors.find((error) => concerns(error, object)),
        ),
      );
    },

    listObjects: (bucket, prefix, allVersions) =>
      callAws(`list ${JSON.stringify(`s3://${bucket}/${prefix}`)}`, () =>
        (allVersions ? listVersions : listCurrent)(lister, bucket, prefix),
      ),
  };
}

const concerns = ({ Key, VersionId }: KeyError, { key, versionId }: StoredObject): boolean =>
  Key === key && (!VersionId || !versionId || VersionId === versionId);

function outcome(bucket: string, error: KeyError | undefined): Deletion {
  if (!error) return "deleted";
  if (error.Code === "NoSuchKey" || error.Code === "NoSuchVersion") return "gone";
  return awsRefusal(
    `delete ${JSON.stringify(`s3://${bucket}/${error.Key}`)}`,
    error.Code ?? "UnknownError",
    200,
  );
}

async function listCurrent(client: S3Client, Bucket: string, Prefix: string): Promise<StoredObject[]> {
  const found: StoredObject[] = [];
  for await (const { Contents = [] } of paginateListObjectsV2({ client }, { Bucket, Prefix })) {
    for (const { Key } of Contents) if (Key) found.push({ key: Key });
  }
  return found;
}

async function listVersions(client: S3Client, Bucket: string, Prefix: string): Promise<StoredObject[]> {
  const found: StoredObject[] = [];
  let page: ListObjectVersionsOutput = {};
  do {
    const { NextKeyMarker: KeyMarker, NextVersionIdMarker: VersionIdMarker } = page;
    page = await client.send(new ListObjectVersionsCommand({ Bucket, Prefix, KeyMarker, VersionIdMarker }));
    for (const { Key, VersionId } of [...(page.Versions ?? []), ...(page.DeleteMarkers ?? [])]) {
      if (Key) found.push({ key: Key, versionId: VersionId });
    }
  } while (page.IsTruncated);
  return found;
}
