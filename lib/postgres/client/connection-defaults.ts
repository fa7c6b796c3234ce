import { RetentionError } from "../../core/errors.ts";
import { inWords } from "../../core/words.ts";

/** No server, a refused login or an unknown database. */
const cannotConnect = ({ message, code = "" }: RetentionError): boolean =>
  message.startsWith("Cannot connect") || /^(28...|3D000)$/.test(code);

/** With no URL the connection went to a default, so the likeliest cause of its failure is the missing variable. */
export function namingMissingVariables(failure: RetentionError, url: unknown): RetentionError {
  if (url || !cannotConnect(failure)) return failure;
  const unset = ["PGHOST", "PGUSER", "PGDATABASE"].filter((name) => !process.env[name]);
  const fallback =
    unset.length > 0
      ? `, nor ${inWords(unset, "or")}, so defaults were used`
      : ", so the PG* variables were used";
  const message = `${failure.message.replace(/\.$/, "")}. DATABASE_URL is not set${fallback}.`;
  return new RetentionError(failure.kind, message, failure.code);
}
