import type { Sql } from "postgres";
import { RetentionError } from "../core/errors.ts";
import { connect } from "../postgres/client/connection.ts";
import { parseConnectionString } from "../postgres/client/connection-string.ts";
import { type Database, databaseOn } from "../postgres/client/database.ts";
import type { Credentials, CredentialsCache } from "./credentials.ts";
import { CA_FILE, readDeployedFile, setting } from "./environment.ts";

/**
 * Lends `work` one connection, opened on first use. It is closed afterwards: a frozen function would
 * hold its slot on the server, and wake to find it dead.
 */
export async function withDatabase<T>(
  credentials: CredentialsCache,
  work: (database: Database) => Promise<T>,
): Promise<T> {
  let client: Sql | undefined;

  const attempt: Database["transaction"] = async (...request) => {
    if (!client) {
      const current = await credentials.get();
      client ??= open(current);
    }
    return databaseOn(client)
      .transaction(...request)
      .catch((error: unknown) => {
        throw request[1]?.readOnly ? error : asFailover(error);
      });
  };

  async function forgetLogin(): Promise<void> {
    const refused = client;
    client = undefined;
    credentials.forget();
    await refused?.end();
  }

  const transaction: Database["transaction"] = async (...request) => {
    try {
      return await attempt(...request);
    } catch (error) {
      if (!isRefusedLogin(error)) throw error;
    }
    // The secret may have been rotated. Nothing has run yet, so it is safe to start again.
    await forgetLogin();
    return attempt(...request).catch((error: unknown) => {
      // In the middle of a rotation the database has the new password before the secret does.
      throw isRefusedLogin(error) ? new RetentionError("throttled", error.message, error.code) : error;
    });
  };

  try {
    return await work({ transaction });
  } finally {
    await client?.end({ timeout: 5 });
  }
}

const isRefusedLogin = (error: unknown): error is RetentionError =>
  error instanceof RetentionError && (error.code === "28P01" || error.code === "28000");

/** After a failover the address leads to the old writer for a while, and that now only reads. */
function asFailover(error: unknown): unknown {
  const isReadOnly = error instanceof RetentionError && error.code === "25006";
  return isReadOnly ? new RetentionError("throttled", error.message, error.code) : error;
}

/** A paused Aurora Serverless takes about 15 seconds to wake, and 30 after a long sleep. */
const CONNECT_SECONDS = 40;

function open({ url, ...login }: Credentials): Sql {
  const connect_timeout = Number(parseConnectionString(url ?? "").connect_timeout ?? CONNECT_SECONDS);
  // The second is opened only during a long count, to see a pause.
  return connect(url, { ...login, connect_timeout, max: 2, ssl: tls() });
}

/** The construct decides this, never the URL, in which `sslmode=require` would verify nothing. */
function tls(): false | "verify-full" | { ca: string } {
  const mode = setting("DATABASE_TLS");
  if (mode === "off") return false;
  return mode === "own-ca" ? { ca: readDeployedFile(CA_FILE) } : "verify-full";
}
