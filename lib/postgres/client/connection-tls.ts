import { existsSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import type { ConnectionOptions } from "node:tls";
import { refused } from "../../core/errors.ts";
import { didYouMean, inWords } from "../../core/words.ts";
import type { Keywords } from "./connection-string.ts";

const MODES = ["disable", "allow", "prefer", "require", "no-verify", "verify-ca", "verify-full"];

/** What libpq does for each sslmode, in the terms of postgres.js. */
export function tlsFor(keywords: Keywords): false | "prefer" | ConnectionOptions {
  const { sslrootcert, sslcert, sslkey, sslpassword } = keywords;
  const mode = keywords.sslmode?.toLowerCase() ?? (sslrootcert === "system" ? "verify-full" : "prefer");
  if (!MODES.includes(mode)) {
    throw refused(`sslmode must be ${inWords(MODES, "or")}.${didYouMean(mode, MODES)}`);
  }
  if (mode === "disable" || keywords.host?.startsWith("/")) return false;
  if (sslrootcert === "system" && mode !== "verify-full") {
    throw refused(
      "sslrootcert=system needs sslmode=verify-full: anyone can get a publicly signed certificate.",
    );
  }
  // postgres.js cannot both use certificates and fall back to plain text, so naming one requires TLS.
  if ((mode === "allow" || mode === "prefer") && !sslrootcert && !sslcert) return "prefer";

  // `no-verify` is node-postgres's: it is `require`, even where there is a root certificate.
  const rootFile = mode === "no-verify" ? undefined : (sslrootcert ?? defaultRootFile());
  const ca = rootFile === "system" ? undefined : readPem("sslrootcert", rootFile);
  if (mode === "verify-ca" && !ca) throw refused("sslmode=verify-ca needs sslrootcert, or PGSSLROOTCERT.");
  const files = {
    ca,
    cert: readPem("sslcert", sslcert),
    key: readPem("sslkey", sslkey),
    passphrase: sslpassword,
  };
  if (mode === "verify-full") return { ...files, rejectUnauthorized: true };
  return { ...files, rejectUnauthorized: ca !== undefined, checkServerIdentity: () => undefined };
}

function defaultRootFile(): string | undefined {
  const file = join(homedir(), ".postgresql", "root.crt");
  return existsSync(file) ? file : undefined;
}

function readPem(keyword: string, file: string | undefined): string | undefined {
  if (file === undefined) return undefined;
  let text: string;
  try {
    text = readFileSync(file.replace(/^~(?=\/)/, homedir), "utf8");
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    throw refused(
      `The ${keyword} file ${file} ${code === "ENOENT" ? "does not exist" : `cannot be read (${code})`}.`,
    );
  }
  if (!text.includes("-----BEGIN ")) throw refused(`The ${keyword} file ${file} is not in PEM format.`);
  return text;
}
