import { existsSync } from "node:fs";
import postgres, { type Options, type Sql } from "postgres";
import { didYouMean, quote } from "../../core/words.ts";
import { withSearchPath } from "./connection-schema.ts";
import { badConnectionString, type Keywords, parseConnectionString } from "./connection-string.ts";
import { tlsFor } from "./connection-tls.ts";

/** We read the PG* variables of these keywords, because the driver lacks them or would act on them too soon. */
const OURS = "host port user options connect_timeout sslmode sslrootcert sslcert sslkey".split(" ");
/** The driver reads the variables of these itself. */
const THEIRS = "dbname password sslnegotiation channel_binding require_auth target_session_attrs".split(" ");
const KEYWORDS = [...OURS, ...THEIRS, "application_name", "sslpassword", "search_path"];

/**
 * A client for a libpq connection string, with the PG* variables filling its gaps.
 * It connects at its first query. `options` override both.
 */
export function connect(url: string | undefined, options: Options<Record<string, never>> = {}): Sql {
  const { search_path, ...keywords } = {
    ...fromEnvironment(),
    ...supported(parseConnectionString(url ?? "")),
  };
  if (typeof options.host === "string") keywords.host = options.host;
  keywords.host ??= defaultHost(keywords.port ?? "5432");
  validate(keywords);

  const { connect_timeout = "10", application_name = process.env.PGAPPNAME || "pg-retention" } = keywords;
  const query = Object.entries({ ...keywords, connect_timeout, application_name }).filter(
    ([keyword, value]) =>
      !/^ssl(?!negotiation)/.test(keyword) && `${keyword}=${value}` !== "target_session_attrs=any",
  );
  const ssl = options.ssl ?? tlsFor(keywords);
  try {
    // Prepared statements do not survive a transaction pooler.
    const client = postgres(`postgres://?${new URLSearchParams(query)}`, {
      prepare: false,
      fetch_types: false,
      onnotice() {},
      ...options,
      ssl,
    });
    return withSearchPath(client, search_path);
  } catch (error) {
    throw badConnectionString(`cannot be used: ${(error as Error).message}.`);
  }
}

function fromEnvironment(): Keywords {
  const pairs = OURS.map((keyword) => [keyword, process.env[`PG${keyword.toUpperCase()}`]]);
  return Object.fromEntries(pairs.filter(([, value]) => value));
}

function supported(keywords: Keywords): Keywords {
  const order = Object.keys(keywords);
  const unknown = order.find((keyword) => !KEYWORDS.includes(keyword));
  if (unknown === undefined) return keywords;
  // What follows an unquoted password may be the rest of it.
  const name = order[order.indexOf(unknown) - 1] === "password" ? "after the password" : quote(unknown);
  throw badConnectionString(`has an unsupported parameter ${name}.${didYouMean(unknown, KEYWORDS)}`);
}

/** libpq's default is the local socket, whose folder depends on who built it. */
function defaultHost(port: string): string {
  // Going on without the service's settings would reach some other database.
  if (process.env.PGSERVICE)
    throw badConnectionString("must name a host, because PGSERVICE is not supported.");
  const folders = ["/var/run/postgresql", "/tmp"];
  return folders.find((folder) => existsSync(`${folder}/.s.PGSQL.${port}`)) ?? "localhost";
}

function validate({ port = "5432", connect_timeout = "0" }: Keywords): void {
  if (
    !port.split(",").every((number) => /^\d+$/.test(number) && Number(number) > 0 && Number(number) < 65_536)
  ) {
    throw badConnectionString("needs a port from 1 to 65535.");
  }
  if (!/^\d+$/.test(connect_timeout)) throw badConnectionString("needs connect_timeout in whole seconds.");
}
