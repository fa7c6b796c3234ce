import type { Sql } from "postgres";

/*
 * A URL's schema is set in each transaction. A pooler may drop a setting that is made on connecting, and a policy
 * would then find another schema's table of the same name.
 */

const SEARCH_PATH = Symbol("search_path");

export const withSearchPath = (client: Sql, path: string | undefined): Sql =>
  path === undefined ? client : Object.assign(client, { [SEARCH_PATH]: path });

/** To follow a transaction's other settings. */
export function searchPathSetting(client: Sql & { [SEARCH_PATH]?: string }): string[] {
  const literal = client[SEARCH_PATH]?.replace(/['\\]/g, "$&$&");
  return literal === undefined ? [] : [`select set_config('search_path', E'${literal}', true)`];
}
