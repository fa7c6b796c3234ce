import { type FailureKind, RetentionError } from "../core/errors.ts";

interface Cause {
  kind: FailureKind;
  reason: string;
  /** The reason at a store that is not Amazon's, where it differs. */
  elsewhere?: string;
  codes: string[];
}

const CAUSES: Cause[] = [
  {
    kind: "throttled",
    reason: "AWS is throttling requests",
    codes: [
      "ThrottlingException",
      "ProvisionedThroughputExceededException",
      "TooManyRequestsException",
      "RequestThrottled",
      "KmsThrottled",
      "SlowDown",
    ],
  },
  {
    kind: "throttled",
    reason: "the function is being woken or updated, which can take minutes",
    codes: [
      "ResourceNotReadyException",
      "ResourceConflictException",
      "ENINotReadyException",
      "SnapStartNotReadyException",
      "CodeArtifactUserPendingException",
    ],
  },
  {
    kind: "transient",
    reason: "AWS had an internal error",
    codes: ["InternalError", "InternalServerError", "ServiceUnavailable", "OperationAborted"],
  },
  {
    kind: "transient",
    reason: "AWS did not answer in time",
    codes: ["AbortError", "TimeoutError", "RequestTimeout", "ETIMEDOUT"],
  },
  {
    kind: "permanent",
    reason: "access was denied. Check the IAM policy of the role in use, and the resource's own",
    elsewhere: "the store denied access. Check what its key may do",
    codes: ["AccessDenied", "AccessDeniedException"],
  },
  {
    kind: "permanent",
    reason: "no AWS credentials were found. Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
    elsewhere: "the store has no keys. Set STORE_ACCESS_KEY_ID and STORE_SECRET_ACCESS_KEY",
    codes: ["CredentialsProviderError"],
  },
  {
    kind: "permanent",
    reason: "the AWS credentials are wrong or have expired",
    elsewhere:
      "the store does not accept these keys. Check STORE_ACCESS_KEY_ID and STORE_SECRET_ACCESS_KEY, or the construct's storeSecret",
    codes: [
      "ExpiredToken",
      "ExpiredTokenException",
      "InvalidAccessKeyId",
      "InvalidClientTokenId",
      "InvalidSignatureException",
      "SignatureDoesNotMatch",
      "UnrecognizedClientException",
    ],
  },
  { kind: "permanent", reason: "no AWS region is set. Set AWS_REGION", codes: ["RegionMissing"] },
  {
    kind: "permanent",
    reason: "it does not exist. Check the name, the region and the account",
    codes: ["NoSuchBucket", "QueueDoesNotExist", "ResourceNotFoundException"],
  },
];

/**
 * Sorts what AWS answered to `doing`, such as `delete collection "event-1"`, into the retry table.
 * AWS's own message is left out, because it can quote the request. `endpoint` is named in place of AWS.
 */
export function awsRefusal(doing: string, code: string, status?: number, endpoint?: string): RetentionError {
  const { kind, ...cause } = CAUSES.find(({ codes }) => codes.includes(code)) ?? causeOfStatus(status);
  const reason = endpoint ? (cause.elsewhere ?? cause.reason).replace(/^AWS/, () => endpoint) : cause.reason;
  return new RetentionError(kind, `Could not ${doing} (${code}): ${reason}.`, code);
}

function causeOfStatus(status: number | undefined): Omit<Cause, "codes"> {
  if (status === undefined) return { kind: "transient", reason: "AWS could not be reached" };
  if (status === 429) return { kind: "throttled", reason: "AWS is throttling requests" };
  if (status >= 500) return { kind: "transient", reason: "AWS had an internal error" };
  return { kind: "permanent", reason: "AWS refused the request" };
}

/** Makes an SDK call whose only way to fail is a `RetentionError`. */
export async function callAws<T>(doing: string, call: () => Promise<T>, endpoint?: string): Promise<T> {
  try {
    return await call();
  } catch (error) {
    if (error instanceof RetentionError) throw error;
    const thrown = error as SdkError;
    throw awsRefusal(doing, codeOf(thrown), thrown.$metadata?.httpStatusCode, endpoint);
  }
}

interface SdkError extends Error {
  code?: string;
  $metadata?: { httpStatusCode?: number };
}

function codeOf({ name, message, code, $metadata }: SdkError): string {
  // The SDK gives this one no name of its own.
  if (message === "Region is missing") return "RegionMissing";
  const answered = $metadata?.httpStatusCode !== undefined;
  return answered || name === "AbortError" ? name : (code ?? name);
}

/** For a reply with a good status that lacks what the service always sends, as a proxy's own page does. */
export const notAnAnswer = (doing: string): RetentionError =>
  new RetentionError(
    "permanent",
    `Could not ${doing}: the reply does not confirm it. Check the endpoint, and any proxy before it.`,
    "NotAnAnswer",
  );
