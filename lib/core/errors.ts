/**
 * What to do about a failure: fix the input (`refused`), fix the cause and redrive (`permanent`),
 * try again soon (`transient`) or try again later (`throttled`).
 */
export type FailureKind = "refused" | "permanent" | "transient" | "throttled";

/** A failure in our own words. Its message is safe to log: it holds no row value and no password. */
export class RetentionError extends Error {
  override readonly name: string = "RetentionError";
  readonly kind: FailureKind;
  /** The SQLSTATE, the AWS error name or the system error code behind it. */
  readonly code: string | undefined;

  constructor(kind: FailureKind, message: string, code?: string) {
    super(message);
    this.kind = kind;
    this.code = code;
  }
}

export const refused = (message: string, code?: string): RetentionError =>
  new RetentionError("refused", message, code);

export function asFailure(error: unknown): RetentionError {
  if (error instanceof RetentionError) return error;
  const message = isObject(error) && typeof error.message === "string" ? error.message : String(error);
  return new RetentionError("transient", `Unexpected error: ${message.split("\n")[0]}`);
}

/** Not `instanceof Error`, which fails for errors made in another realm. */
export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null;
}

export interface Location {
  file?: string;
  line?: number;
}

export interface Problem extends Location {
  severity: "error" | "warning";
  policy?: string;
  message: string;
  /** SQL or YAML that mends it, ready to use. */
  remedy?: string;
  /** Where it stands for many of one kind: all that they are about. */
  subjects?: string[];
}

/** A file or policy was refused, with every reason found. */
export class PolicyError extends RetentionError {
  override readonly name: string = "PolicyError";
  readonly problems: Problem[];

  constructor(problems: Problem[]) {
    super("refused", problems.map(formatProblem).join("\n"));
    this.problems = problems;
  }
}

export function formatProblem({ file, line, policy, message, remedy }: Problem): string {
  const place = [file && (line ? `${file}:${line}` : file), policy].filter(Boolean).join(" ");
  return `${place ? `${place}: ` : ""}${message}${remedy ? `\n${remedy}`.replaceAll("\n", "\n  ") : ""}`;
}

export const MOST_ERRORS = 10;
