import * as z from "zod";
import type { PolicyFile } from "../../policy/types.ts";
import { mapSql, withClockAt } from "../../policy/values/fragment.ts";

const TIME = "a date or a time in ISO 8601, such as 2030-01-31 or 2030-01-31T09:00+07:00";

/** A day alone means its start, and a time with no offset is in UTC, wherever this runs. */
const inFull = (text: string): string =>
  text
    .trim()
    .replace(" ", "T")
    .replace(/^[\d-]{10}$/, "$&T00:00")
    .replace(/T\d\d:\d\d(?!:)/, "$&:00")
    .replace(/T[\d:.]+$/, "$&Z");

/** The moment of `plan --at`, as ISO 8601 in UTC. */
export const planTime = z
  .union([z.date().transform((date) => date.toISOString()), z.string().transform(inFull)], TIME)
  .pipe(z.iso.datetime({ offset: true, error: TIME }))
  .transform((text) => new Date(text).toISOString())
  // PostgreSQL has no year 0, and reads no year that has a sign.
  .refine((text) => /^(?!0000)\d{4}/.test(text), TIME);

/** The same file, in whose SQL the clock stands at `time`. What a `set` would write stays as it is, since that chooses no row. */
export function fileAt(file: PolicyFile, time: string): PolicyFile {
  const moved = <Part>(part: Part): Part => mapSql(part, (sql) => withClockAt(sql, time));
  const policies = file.policies.map((policy) => ({
    ...moved(policy),
    actions: policy.actions.map((action) => ({
      ...action,
      ...moved({ if: action.if, related: action.related }),
    })),
  }));
  return { ...file, policies, tables: moved(file.tables) };
}
