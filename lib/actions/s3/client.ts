import { setMaxListeners } from "node:events";
import {
  DeleteObjectCommand,
  DeleteObjectsCommand,
  type _Error as KeyError,
  ListObjectsV2Command,
  ListObjectVersionsCommand,
  type S3Client,
} from "@aws-sdk/client-s3";
import type { RetentionError } from "../../core/errors.ts";
import type { Deletion, Item, Listed } from "../../rule/resources/service.ts";
import { awsRefusal, callAws, notAnAnswer } from "../../sdk/errors.ts";
import { foreignEndpoint, type S3Place } from "../../sdk/place.ts";
import { s3Client } from "../../sdk/s3.ts";
import { deleteDeadline, TIMEOUTS } from "../../sdk/settings.ts";

/** The characters of XML 1.0. One key with any other would make S3 refuse a whole DeleteObjects. */
const FITS_XML = /^[\t\n\r -\ud7ff\ue000-\ufffd\u{10000}-\u{10ffff}]*$/u;

export interface S3 {
  /** At most 1,000 objects. */
  deleteObjects(bucket: string, objects: Item[]): Promise<Deletion[]>;
  /** Every object whose key starts with `prefix`; with `allVersions`, every version and delete marker. */
  listObjects(bucket: string, prefix: string, allVersions: boolean): Promise<Item[]>;
  /** The same for current objects, a page at a time, from beyond the key `after`. */
  pages(bucket: string, prefix: string, after?: string, most?: number): AsyncIterable<Listed[]>;
}

export function s3(place: S3Place = {}): S3 {
  const deleter = s3Client(place, { maxAttempts: 1 });
  const lister = s3Client(place, TIMEOUTS);
  const endpoint = foreignEndpoint(place.endpoint);

  async function* pages(
    Bucket: string,
    Prefix: string,
    StartAfter?: string,
    MaxKeys?: number,
  ): AsyncGenerator<Listed[]> {
    let ContinuationToken: string | undefined;
    do {
      const command = new ListObjectsV2Command({
        Bucket,
        Prefix,
        EncodingType: "url",
        StartAfter,
        MaxKeys,
        ContinuationToken,
      });
      const page = await callAws(listing(Bucket, Prefix), () => lister.send(command), endpoint);
      if (page.IsTruncated && !page.NextContinuationToken) throw cutShort(Bucket);
      // An object whose age the store does not tell is taken for new.
      yield (page.Contents ?? []).map(({ Key = "", Size = 0, ETag = "", LastModified = new Date() }) => ({
        name: decoded(Key, page),
        bytes: Size,
        version: { tag: ETag, at: `${LastModified.toISOString().slice(0, 19)}Z` },
      }));
      ContinuationToken = page.IsTruncated ? page.NextContinuationToken : undefined;
    } while (ContinuationToken);
  }

  return {
    async deleteObjects(bucket, objects) {
      // One deadline for all the requests, since the rows stay locked through them.
      const deadline = deleteDeadline();
      setMaxListeners(0, deadline.abortSignal);
      const target = { client: deleter, endpoint, bucket, deadline };
      const errors = await deleteTogether(
        target,
        objects.filter(({ key }) => FITS_XML.test(key)),
      );
      return Promise.all(
        objects.map((object) =>
          FITS_XML.test(object.key)
            ? outcome(
                target,
                errors.find((error) => concerns(error, object)),
              )
            : deleteAlone(target, object),
        ),
      );
    },

    pages,

    async listObjects(bucket, prefix, allVersions) {
      if (allVersions)
        return callAws(listing(bucket, prefix), () => listVersions(lister, bucket, prefix), endpoint);
      const found: Item[] = [];
      for await (const page of pages(bucket, prefix)) found.push(...page.map(({ name }) => ({ key: name })));
      return found;
    },
  };
}

const listing = (bucket: string, prefix: string): string =>
  `list ${JSON.stringify(`s3://${bucket}/${prefix}`)}`;

interface Target {
  client: S3Client;
  endpoint?: string;
  bucket: string;
  deadline: ReturnType<typeof deleteDeadline>;
}

async function deleteTogether(
  { client, endpoint, bucket, deadline }: Target,
  objects: Item[],
): Promise<KeyError[]> {
  if (objects.length === 0) return [];
  const doing = `delete objects from bucket ${JSON.stringify(bucket)}`;
  const command = new DeleteObjectsCommand({
    Bucket: bucket,
    Delete: {
      Quiet: true,
      Objects: objects.map(({ key, versionId }) => ({ Key: key, VersionId: versionId })),
    },
  });
  const { Errors: errors = [] } = await callAws(doing, () => client.send(command, deadline), endpoint);

  // Silence means deleted, so an error that fits no object puts them all in doubt.
  const stray = errors.find((error) => !objects.some((object) => concerns(error, object)));
  if (stray) throw awsRefusal(doing, stray.Code ?? "UnknownError", 200, endpoint);
  return errors;
}

function deleteAlone(
  { client, endpoint, bucket, deadline }: Target,
  { key, versionId }: Item,
): Promise<Deletion> {
  const command = new DeleteObjectCommand({ Bucket: bucket, Key: key, VersionId: versionId });
  return callAws(deleting(bucket, key), () => client.send(command, deadline), endpoint).then(
    () => "deleted",
    (error: RetentionError) => (isMissing(error.code) ? "gone" : error),
  );
}

const deleting = (bucket: string, key: string | undefined): string =>
  `delete ${JSON.stringify(`s3://${bucket}/${key}`)}`;

const isMissing = (code: string | undefined): boolean => code === "NoSuchKey" || code === "NoSuchVersion";

/** The keys in errors cannot be had encoded, and XML turns their carriage returns into line feeds. */
const concerns = ({ Key, VersionId }: KeyError, { key, versionId }: Item): boolean =>
  (Key === key || Key === key.replace(/\r\n?/g, "\n")) &&
  (!VersionId || !versionId || VersionId === versionId);

function outcome({ bucket, endpoint }: Target, error: KeyError | undefined): Deletion {
  if (!error) return "deleted";
  if (isMissing(error.Code)) return "gone";
  return awsRefusal(deleting(bucket, error.Key), error.Code ?? "UnknownError", 200, endpoint);
}

/** Listings are asked for encoded, because XML cannot carry every key. The reply says whether it is. */
const decoded = (key: string, { EncodingType }: { EncodingType?: string }): string =>
  EncodingType === "url" ? decodeURIComponent(key.replaceAll("+", " ")) : key;

/** The store says that there is more, but not how to ask for it. */
const cutShort = (bucket: string): RetentionError =>
  notAnAnswer(`list a whole folder of bucket ${JSON.stringify(bucket)}`);

async function listVersions(client: S3Client, Bucket: string, Prefix: string): Promise<Item[]> {
  const found: Item[] = [];
  let after: { KeyMarker?: string; VersionIdMarker?: string } = {};
  for (;;) {
    const page = await client.send(
      new ListObjectVersionsCommand({ Bucket, Prefix, EncodingType: "url", ...after }),
    );
    for (const { Key, VersionId } of [...(page.Versions ?? []), ...(page.DeleteMarkers ?? [])]) {
      if (Key) found.push({ key: decoded(Key, page), versionId: VersionId });
    }
    if (!page.IsTruncated) return found;
    if (!page.NextKeyMarker) throw cutShort(Bucket);
    after = {
      KeyMarker: page.NextKeyMarker && decoded(page.NextKeyMarker, page),
      VersionIdMarker: page.NextVersionIdMarker,
    };
  }
}
