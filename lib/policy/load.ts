import { closeSync, openSync, readSync } from "node:fs";
import { legacyHookDecode } from "@exodus/bytes/encoding-lite.js";
import type { Location } from "../core/errors.ts";
import { PolicyError } from "../core/errors.ts";
import { formatNumber } from "../core/words.ts";
import { LIMITS } from "./limits.ts";

export const readPolicyText = (file: string): string => decode(readBytes(file), file);

const READ_FAILURES: Record<string, string> = {
  ENOENT: 'there is no such file. "pg-retention init" writes one to start from.',
  EISDIR: "this is a folder, not a policy file.",
  EACCES: "permission to read the file was denied.",
};

/** Reads up to the limit and no further, since a pipe has no size to ask for. */
function readBytes(file: string): Buffer {
  const buffer = Buffer.allocUnsafe(LIMITS.bytes + 1);
  let length = 0;
  let descriptor: number | undefined;
  try {
    descriptor = openSync(file, "r");
    for (let count = -1; count !== 0 && length < buffer.length; length += count) {
      count = readSync(descriptor, buffer, length, buffer.length - length, null);
    }
  } catch (error) {
    const { code = "unknown error" } = error as NodeJS.ErrnoException;
    throw refusal({ file }, READ_FAILURES[code] ?? `the file cannot be read (${code}).`);
  } finally {
    if (descriptor !== undefined) closeSync(descriptor);
  }
  if (length > LIMITS.bytes)
    throw refusal({ file }, `the file is larger than ${formatNumber(LIMITS.bytes)} bytes.`);
  return buffer.subarray(0, length);
}

/** UTF-8, unless a byte order mark says UTF-16. A guess at an encoding could change a string in a `keep` rule. */
function decode(bytes: Buffer, file: string): string {
  const text = legacyHookDecode(bytes);
  const undecoded = text.search(/[\uFFFD\0]/);
  if (undecoded === -1) return text;
  const line = text.slice(0, undecoded).split("\n").length;
  throw refusal({ file, line }, "this is not UTF-8, nor UTF-16 with a byte order mark. Save it as UTF-8.");
}

export function refusal(location: Location, message: string): PolicyError {
  return new PolicyError([{ severity: "error", ...location, message }]);
}
