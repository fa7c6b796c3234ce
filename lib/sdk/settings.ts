/** The longest that a delete may hold its rows' locks. */
export const DELETE_DEADLINE_MS = 10_000;

export const deleteDeadline = () => ({ abortSignal: AbortSignal.timeout(DELETE_DEADLINE_MS) });

/** Left alone, the SDK waits for ever, as it does in a subnet with no route to the service. */
export const TIMEOUTS = {
  requestHandler: { connectionTimeout: 3_000, requestTimeout: 10_000, throwOnRequestTimeout: true },
};

/** The region that an ARN or a queue's URL names, so that it need not be configured as well. */
export function regionOf(address: string): string | undefined {
  return /^(?:arn:[^:]+:[^:]+:|https:\/\/sqs\.)([a-z0-9-]+)[:.]/.exec(address)?.[1];
}
