import * as z from "zod";
import { RetentionError } from "../core/errors.ts";
import { URL_SCHEME } from "../postgres/client/connection-string.ts";
import { callAws } from "../sdk/errors.ts";
import { secretText } from "../sdk/secret.ts";
import { requiredSetting, setting } from "./environment.ts";

/** Where to connect, and as whom. What stands beside a URL overrides it. */
export interface Credentials {
  url?: string;
  host?: string;
  port?: number;
  database?: string;
  username?: string;
  password?: string | (() => Promise<string>);
}

const secretObject = z.union([
  // The secret that RDS manages holds only the first two; one made for rotation holds them all.
  z
    .object({
      username: z.string().min(1),
      password: z.string().min(1),
      host: z.string().optional(),
      port: z.coerce.number().int().optional(),
      dbname: z.string().optional(),
    })
    .transform(({ dbname, ...rest }) => ({ ...rest, database: dbname })),
  z.object({ url: z.string().regex(URL_SCHEME) }),
]);

export interface CredentialsCache {
  get(): Promise<Credentials>;
  forget(): void;
}

const CACHE_MS = 300_000;

export function credentialsCache(): CredentialsCache {
  let cached: { credentials: Credentials; expiresAt: number } | undefined;
  return {
    async get() {
      if (!cached || cached.expiresAt < Date.now()) {
        cached = { credentials: await fetchCredentials(), expiresAt: Date.now() + CACHE_MS };
      }
      return cached.credentials;
    },
    forget() {
      cached = undefined;
    },
  };
}

async function fetchCredentials(): Promise<Credentials> {
  const iamUser = setting("DATABASE_IAM_USER");
  const found = iamUser ? iamCredentials(iamUser) : await readSecret(requiredSetting("DATABASE_SECRET_ARN"));

  // The construct's address wins, because the secret of a database behind a proxy names the database.
  const credentials = {
    ...found,
    host: setting("DATABASE_HOST") ?? found.host,
    port: Number(setting("DATABASE_PORT")) || found.port,
    database: setting("DATABASE_NAME") ?? found.database,
  };
  if (credentials.url) return credentials;
  if (!credentials.host) {
    throw new RetentionError("permanent", "The database's secret names no host. Set database.host.");
  }
  return { ...credentials, database: credentials.database ?? "postgres" };
}

function iamCredentials(username: string): Credentials {
  const hostname = requiredSetting("DATABASE_HOST");
  const port = Number(setting("DATABASE_PORT") ?? 5432);
  // A token lasts 15 minutes, so each connection signs its own.
  async function password(): Promise<string> {
    const { Signer } = await import("@aws-sdk/rds-signer");
    return callAws("sign a database token", () => new Signer({ hostname, port, username }).getAuthToken());
  }
  return { username, password };
}

async function readSecret(SecretId: string): Promise<Credentials> {
  const text = await secretText(SecretId);
  if (URL_SCHEME.test(text)) return { url: text };
  try {
    return secretObject.parse(JSON.parse(text));
  } catch {
    // The parser's own message would quote the secret.
    throw new RetentionError(
      "permanent",
      `Secret ${SecretId} holds neither a postgres:// URL nor JSON with "username" and "password", or "url".`,
      "UnreadableSecret",
    );
  }
}
