import { closeSync, openSync, readSync } from "node:fs";
import { LIMITS } from "./limits.ts";
import { parsePolicyText, refusal, tooLarge } from "./parse.ts";
import type { PolicyFile } from "./types.ts";

export function loadPolicyFile(file: string): PolicyFile {
  return parsePolicyText(decode(readBytes(file), file), file);
}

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
  if (length > LIMITS.bytes) throw tooLarge(file);
  return buffer.subarray(0, length);
}

/** A guess at a legacy code page could change a string in a `keep` rule, so there is none. */
function decode(bytes: Buffer, file: string): string {
  const text = new TextDecoder(encodingOf(bytes)).decode(bytes);
  const undecoded = text.search(/[\uFFFD\0]/);
  if (undecoded === -1) return text;
  const line = text.slice(0, undecoded).split("\n").length;
  throw refusal({ file, line }, "this is not UTF-8 or UTF-16 text. Save the file as UTF-8.");
}

/** By the byte order mark, or by the zero half of a first character that is ASCII. */
function encodingOf([first, second]: Buffer): string {
  if ((first === 0xff && second === 0xfe) || second === 0) return "utf-16le";
  if ((first === 0xfe && second === 0xff) || first === 0) return "utf-16be";
  return "utf-8";
}
