import type { Keywords } from "./connection-string.ts";

/* An application's URL is often shared with us, and each framework adds parameters of its own to libpq's. */

const TRUSTING = "org.postgresql.ssl.NonValidatingFactory";

/** None of these changes which database is reached, or asks for more safety. */
const TUNING = new Set(
  Object.values({
    libpq: `keepalives keepalives_idle keepalives_interval keepalives_count tcp_user_timeout client_encoding
      fallback_application_name sslcompression gssencmode=disable gssencmode=prefer`,
    prisma: `pgbouncer connection_limit pool_timeout socket_timeout statement_cache_size schema=public
      max_connection_lifetime max_idle_connection_lifetime sslaccept=accept_invalid_certs`,
    rails: `pool max_connections min_connections encoding timeout checkout_timeout idle_timeout reaping_frequency
      prepared_statements statement_limit advisory_locks min_messages`,
    jdbc: `tcpKeepAlive socketTimeout loginTimeout prepareThreshold preparedStatementCacheQueries
      reWriteBatchedInserts defaultRowFetchSize stringtype binaryTransfer assumeMinServerVersion autosave
      useUnicode characterEncoding ssl=false sslfactory=org.postgresql.ssl.DefaultJavaSSLFactory sslfactory=${TRUSTING}`,
    others:
      "prepared_statement_cache_size prepare_threshold uselibpqcompat supa workaround TimeZone timezone serverVersion charset",
  }).flatMap((names) => names.split(/\s+/)),
);

/** What each means in libpq's terms, or in our own `search_path`. */
const READINGS: Record<string, (value: string) => Keywords> = {
  schema: (name) => ({ search_path: `"${name.replaceAll('"', '""')}"` }),
  currentSchema: (search_path) => ({ search_path }),
  schema_search_path: (search_path) => ({ search_path }),
  ApplicationName: (application_name) => ({ application_name }),
  connectTimeout: (connect_timeout) => ({ connect_timeout }),
  targetServerType: (type) => ({ target_session_attrs: type === "master" ? "primary" : type }),
  ssl: (sslmode) => ({ sslmode }),
};

/** A keyword that libpq knows outranks what another implies. What nobody knows is left in, to be refused. */
export function inLibpqTerms(written: Keywords, isJdbc: boolean): Keywords {
  const [implied, stated]: [Keywords, Keywords] = [{}, {}];
  for (const [keyword, value] of Object.entries(written)) {
    if (TUNING.has(keyword) || TUNING.has(`${keyword}=${value}`)) continue;
    if (Object.hasOwn(READINGS, keyword)) Object.assign(implied, READINGS[keyword]?.(value));
    else stated[keyword] = value;
  }
  // To JDBC, `ssl=true` means that the certificate is checked, unless its factory is the one that checks nothing.
  if (implied.sslmode === "true")
    implied.sslmode = isJdbc && written.sslfactory !== TRUSTING ? "verify-full" : "require";
  return withPrismaTls({ ...implied, ...stated });
}

/** Prisma's `sslcert` is the authority's certificate, where libpq's is the client's. */
function withPrismaTls(keywords: Keywords): Keywords {
  const { sslaccept, sslcert, ...rest } = keywords;
  if (sslaccept !== "strict") return keywords;
  return { ...rest, ...(sslcert && { sslrootcert: sslcert }), sslmode: "verify-full" };
}
