import * as z from "zod";
import { withVariables } from "./variable.ts";

/* Fields for the actions that reach a store. Some end up in IAM policies, where *, ? and $ would widen a grant. */

export const BUCKET_NAME = /^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$/;

export const DIRECTORY_BUCKET =
  "names a directory bucket, which has permissions and listings of another kind. Use a general purpose bucket.";

export const bucketName = withVariables(
  z
    .string()
    .regex(BUCKET_NAME, "must be a bucket's bare name, such as my-uploads.")
    .refine((name) => !name.endsWith("--x-s3"), DIRECTORY_BUCKET),
);

export const keyPrefix = withVariables(
  z.string().regex(/^[^*?$]+$/, "must be the plain start of a key, without *, ? or $."),
);

export const region = withVariables(
  z.string().regex(/^[A-Za-z0-9][\w-]{0,62}$/, "must be a region's name, such as eu-west-1."),
);

// It is shown in plans and errors, so it must hold no password.
const endpoint = withVariables(
  z
    .string()
    .refine(
      (text) => /^https?:\/\/[^\s@?#]+$/i.test(text) && URL.canParse(text),
      "must be a URL such as https://s3.example.com, with no user, password or query.",
    ),
);

/** For a mapping that gives an `S3Place`. */
export const placeKeys = {
  endpoint: endpoint.optional().describe("The URL of a store that speaks S3. Default: Amazon's."),
  region: region.optional().describe("The bucket's region. Default: that of the environment."),
};

export const collectionName = withVariables(
  z
    .string()
    .regex(/^[\w.-]{1,255}$/, 'must be made of letters, digits, "_", "." and "-", as a collection\'s id is.'),
);

/** An erasure deletes every version, unless the file says `versions: current`. */
export const takesAllVersions = (
  { allVersions, onlyCurrent }: { allVersions: boolean; onlyCurrent?: true },
  isErasing: boolean,
): boolean => allVersions || (isErasing && !onlyCurrent);
