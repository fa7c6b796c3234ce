import { type FailureKind, isObject, RetentionError } from "../../core/errors.ts";

/** What a failed batch says about its rows. Any other failure is the whole job's. */
export type RowTrouble = "busy" | "slow" | "faulty";

interface ServerError extends Error {
  code: string;
  severity: string;
  hint?: string;
  routine?: string;
  constraint_name?: string;
  where?: string;
}

/** Something is wrong with a row of the batch, though the database raised no error. */
export class RowFault extends RetentionError {
  constructor(message: string, code?: string) {
    super("permanent", message, code);
  }
}

/** The application got in between, though it held no lock. */
export class RowsChanged extends RetentionError {
  constructor(message: string) {
    super("transient", message);
  }
}

export function troubleOf(error: unknown): RowTrouble | undefined {
  if (error instanceof RowsChanged) return "busy";
  if (error instanceof RowFault) return "faulty";
  return error instanceof DatabaseError ? error.trouble : undefined;
}

export const isBusy = (error: unknown): boolean => troubleOf(error) === "busy";

/** The server cancelled a statement: at its timeout, or because we asked. */
export const isCancellation = (error: unknown): boolean =>
  error instanceof RetentionError && error.code === "57014";

export class DatabaseError extends RetentionError {
  readonly trouble: RowTrouble | undefined;
  readonly constraint: string | undefined;
  /** The functions without arguments that it arose in, the outermost last. */
  readonly functions: string[];
  readonly #server: ServerError;

  constructor(server: ServerError) {
    const raised = server.routine === "exec_stmt_raise";
    const { kind, trouble, cause } = raised
      ? RAISED
      : isAboutConnection(server)
        ? NO_CONNECTION
        : classify(server.code);
    super(kind, `${cause ?? server.message} (SQLSTATE ${server.code})`, server.code);
    this.trouble = trouble;
    this.constraint = server.constraint_name;
    this.functions =
      trouble === "faulty"
        ? [...(server.where ?? "").matchAll(/^PL\/pgSQL function (?:\S+\.)?"?([^"(\n]+)"?\(\) line/gm)].map(
            ([, name = ""]) => name,
          )
        : [];
    this.#server = server;
  }

  /** The server's own words, which may quote a value. Only for statements that read no rows. */
  verbatim(): string {
    return [this.#server.message, this.#server.hint].filter(Boolean).join(". ");
  }
}

interface Meaning {
  kind: FailureKind;
  trouble?: RowTrouble;
  /** Replaces the server's message, where that could quote a row. */
  cause?: string;
}

const faulty = (cause?: string): Meaning => ({ kind: "permanent", trouble: "faulty", cause });
const RAISED = faulty("a trigger or function raised an exception");

/** By SQLSTATE, or else by its class. */
const MEANINGS: Record<string, Meaning> = {
  "08": { kind: "throttled" },
  "0A": { kind: "permanent", cause: "a statement asked for something that is not supported" },
  "21": faulty("a query returned more than one row"),
  "22001": faulty("a value is too long for its column"),
  "22003": faulty("a number is out of range"),
  "22008": faulty("a date is out of range"),
  "22012": faulty("division by zero"),
  "22": faulty("a value does not fit its type"),
  "23": faulty(),
  "25": { kind: "permanent" },
  "25006": { kind: "permanent", cause: "the database is read-only, as a replica is. Connect to the primary" },
  "25P03": { kind: "transient" },
  "27": faulty(
    "a BEFORE trigger changed a row that the same statement takes. Delete that table's rows in an earlier action, with related",
  ),
  "28": { kind: "permanent" },
  "3D": { kind: "permanent" },
  "3F": { kind: "permanent" },
  "40": { kind: "transient", trouble: "busy" },
  "42": { kind: "permanent", cause: "some SQL, or text that is read as a query, is not valid" },
  "42501": { kind: "permanent" },
  "42702": { kind: "permanent" },
  "42703": { kind: "permanent" },
  "42883": { kind: "permanent" },
  "42P01": { kind: "permanent" },
  "42P07": { kind: "permanent" },
  "53": { kind: "throttled" },
  "55": { kind: "permanent" },
  "55P03": { kind: "transient", trouble: "busy", cause: "another connection holds a lock that is needed" },
  "57": { kind: "throttled" },
  "57014": { kind: "transient", trouble: "slow" },
  "57P01": { kind: "transient" },
  "58": { kind: "transient" },
};

/** A pooler reports a full pool, or a tenant that it does not know, as a FATAL error with a code that means nothing. */
const isAboutConnection = ({ severity, code }: ServerError): boolean =>
  (severity === "FATAL" || severity === "PANIC") && classify(code).trouble === "faulty";

const NO_CONNECTION: Meaning = { kind: "throttled" };

function classify(code: string): Meaning {
  return MEANINGS[code] ?? MEANINGS[code.slice(0, 2)] ?? faulty("the database raised an error");
}

const LOST = /^(CONNECTION_(CLOSED|ENDED|DESTROYED)|ECONNRESET|EPIPE)$/;
const UNREACHABLE =
  /^(CONNECT_TIMEOUT|E(CONNREFUSED|NOTFOUND|AI_AGAIN|TIMEDOUT|HOSTUNREACH|NETUNREACH|NOENT))$/;

/** Puts a driver's error in words that are safe to log. Other errors pass through. */
export function translate(thrown: unknown): unknown {
  // drizzle wraps the driver's error in one whose message holds every bound value.
  const error = isObject(thrown) && "params" in thrown && "cause" in thrown ? thrown.cause : thrown;
  if (error instanceof RetentionError || !isObject(error) || typeof error.code !== "string") return error;
  if ("severity" in error) return new DatabaseError(error as unknown as ServerError);

  const { code, message } = error;
  if (LOST.test(code)) {
    return new RetentionError("transient", `The connection to the database was lost (${code}).`, code);
  }
  const kind = UNREACHABLE.test(code) ? "throttled" : "permanent";
  return new RetentionError(kind, `Cannot connect to the database: ${message || code}`, code);
}
