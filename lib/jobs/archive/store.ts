import type { FileHandle } from "node:fs/promises";

/** Where an archive's files are kept. */
export interface Store {
  /** In full, for a receipt. */
  location: string;
  /** `name` is the file's path within the archive. */
  begin(name: string): Promise<Draft>;
}

/** A file on this machine's disk, which no reader of the archive can see yet. */
export interface Draft {
  file: FileHandle;
  /** Puts it under its name at once, in place of any that is there. Resolves when it is known to be there, whole. */
  publish(content: Content, signal: AbortSignal): Promise<void>;
  /** Follows in every case. */
  end(): Promise<void>;
}

/** Of the bytes as they were made, before they met any disk. */
export interface Content {
  bytes: number;
  sha256: Buffer;
  md5: Buffer;
}

/** From its start each time. Unlike a stream, it leaves the file open however it ends. */
export async function* bytesOf(file: FileHandle): AsyncGenerator<Buffer> {
  for (let position = 0; ; ) {
    const { buffer, bytesRead } = await file.read({ buffer: Buffer.allocUnsafe(65_536), position });
    if (bytesRead === 0) return;
    position += bytesRead;
    yield buffer.subarray(0, bytesRead);
  }
}
