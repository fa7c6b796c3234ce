import * as z from "zod";
import { RetentionError } from "../core/errors.ts";

/** The SDK asks again five minutes before this, and so follows a rotation. */
const FRESH_MS = 600_000;

const keys = z.object({ accessKeyId: z.string().min(1), secretAccessKey: z.string().min(1) });

type Keys = z.output<typeof keys> & { expiration?: Date };

/** For a store that is not Amazon's, where it has keys of its own. AWS's then still serve everything else. */
export function storeKeys(): (() => Promise<Keys>) | undefined {
  const {
    STORE_SECRET_ARN: secret,
    STORE_ACCESS_KEY_ID: accessKeyId,
    STORE_SECRET_ACCESS_KEY: secretAccessKey,
  } = process.env;
  if (secret) return () => readKeys(secret);
  if (!accessKeyId && !secretAccessKey) return undefined;
  return async () => {
    if (accessKeyId && secretAccessKey) return { accessKeyId, secretAccessKey };
    throw new RetentionError(
      "permanent",
      "STORE_ACCESS_KEY_ID and STORE_SECRET_ACCESS_KEY go together. Set both.",
    );
  };
}

async function readKeys(secret: string): Promise<Keys> {
  const text = await (await import("./secret.ts")).secretText(secret);
  try {
    return { ...keys.parse(JSON.parse(text)), expiration: new Date(Date.now() + FRESH_MS) };
  } catch {
    // The parser's own message would quote the secret.
    throw new RetentionError(
      "permanent",
      `Secret ${secret} must hold JSON with "accessKeyId" and "secretAccessKey".`,
      "UnreadableSecret",
    );
  }
}
