import type { Deletion, Resources } from "../engine/ports.ts";

export interface Answers {
  deleted: number;
  gone: number;
}

/**
 * Adds Rekognition's answers to `answers`. S3's are left out: it finds a bucket from any region and calls a missing
 * key deleted, so they would hide that every collection is missing.
 */
export function countingAnswers(resources: Resources, answers: Answers): Resources {
  const count = (deletion: Deletion): Deletion => {
    if (deletion === "deleted" || deletion === "gone") answers[deletion] += 1;
    return deletion;
  };
  return {
    ...resources,
    deleteCollection: async (...request) => count(await resources.deleteCollection(...request)),
    deleteFaces: async (...request) => (await resources.deleteFaces(...request)).map(count),
  };
}
