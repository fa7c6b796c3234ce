import type { Resources } from "../engine/ports.ts";
import { once } from "./once.ts";

/** Rekognition and S3. A client loads when it is first called, so database-only policies load none. */
export function awsResources(): Resources {
  const rekognition = once(async () => (await import("./rekognition.ts")).rekognition());
  const s3 = once(async () => (await import("./s3.ts")).s3());
  return {
    deleteCollection: async (...request) => (await rekognition()).deleteCollection(...request),
    deleteFaces: async (...request) => (await rekognition()).deleteFaces(...request),
    deleteObjects: async (...request) => (await s3()).deleteObjects(...request),
    listObjects: async (...request) => (await s3()).listObjects(...request),
  };
}
