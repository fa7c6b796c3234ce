import { sql } from "drizzle-orm";
import type { Transaction } from "../client/database.ts";

/** A zone other than UTC that the application's sessions may be on. */
export interface LocalZone {
  /** As PostgreSQL has it, which need not be an IANA name. */
  setting: string;
  /** Where it is one role's, and not the whole database's. */
  role: string | null;
}

/**
 * The database's zone, or that of any role that can write to a table. A setting for our own role hides the server's zone.
 * Then `log_timezone` stands in for it, since `initdb` sets the two alike.
 */
export async function readLocalZone(tx: Transaction): Promise<LocalZone | undefined> {
  const zones = await tx.rows<LocalZone>(sql`
    with stated as (
      select distinct on (setrole) setrole, split_part(entry, '=', 2) as setting
      from pg_db_role_setting, unnest(setconfig) as entry
      where entry ilike 'timezone=%' and setdatabase in (0, (select oid from pg_database where datname = current_database()))
      order by setrole, setdatabase desc)
    select setting, rolname as role from stated join pg_roles on pg_roles.oid = setrole
    where rolcanlogin and exists (
      select from pg_class
      where relkind in ('r', 'p') and relnamespace not in ('pg_catalog'::regnamespace, 'information_schema'::regnamespace)
        and has_any_column_privilege(setrole, pg_class.oid, 'INSERT, UPDATE'))
    union all
    select coalesce(
      (select setting from stated where setrole = 0),
      (select current_setting('log_timezone') from stated where pg_get_userbyid(setrole) = session_user),
      (select reset_val from pg_settings where name = 'TimeZone')), null
    order by role nulls first`);
  return zones.find(({ setting }) => !isUtc(setting));
}

const NAMES_OF_UTC = /^(etc\/)?(utc|uct|gmt|zulu|universal|greenwich|<[+-]00>)?[+-]?[0:]*$/i;

/** In winter and in summer. */
function isUtc(setting: string): boolean {
  if (NAMES_OF_UTC.test(setting)) return true;
  const clock = clockIn(setting);
  const year = new Date().getUTCFullYear();
  return [0, 6].every((month) => clock?.format(Date.UTC(year, month, 1, 12)) === "12:00");
}

function clockIn(timeZone: string): Intl.DateTimeFormat | undefined {
  try {
    return new Intl.DateTimeFormat("en-GB", { timeZone, timeStyle: "short" });
  } catch (error) {
    if ((error as Error).name === "RangeError") return undefined;
    throw error;
  }
}

/** The zone as a policy file takes it, where it has such a name. */
export function ianaNameOf({ setting }: LocalZone): string | undefined {
  // A bare number counts hours east of Greenwich. After a name they count west, as they do in Etc/GMT+7.
  const [, name, hours] = /^([a-z]+|<.+>)?([+-]?\d\d?)$/i.exec(setting) ?? [];
  const west = name ? Number(hours) : -Number(hours);
  const written = hours ? `Etc/GMT${west > 0 ? "+" : ""}${west}` : setting.replace(/^posix\//, "");
  const known = clockIn(written)?.resolvedOptions().timeZone;
  return known && [written, known].find((each) => each.includes("/"));
}
