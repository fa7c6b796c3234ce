import { BatchProcessor, EventType, processPartialResponse } from "@aws-lambda-powertools/batch";
import type { Context, SQSBatchResponse, SQSEvent, SQSRecord } from "aws-lambda";
import { deadlineOf, TO_WIND_UP_MS } from "../lib/aws/deadline.ts";
import { deployment } from "../lib/aws/deployment.ts";
import { requiredSetting } from "../lib/aws/environment.ts";
import { sqsQueue } from "../lib/aws/queue.ts";
import { type Telemetry, telemetryOf } from "../lib/aws/telemetry.ts";
import { asFailure } from "../lib/core/errors.ts";
import { once } from "../lib/core/once.ts";
import type { Engine } from "../lib/engine/engine.ts";
import type { JobMessage } from "../lib/run/message.ts";
import { parseJobMessage } from "../lib/run/message.ts";
import type { JobOutcome } from "../lib/run/worker/consume.ts";
import { consume } from "../lib/run/worker/consume.ts";
import { MAX_ATTEMPTS, retryDelay } from "../lib/run/worker/delays.ts";

const withEngine = deployment();
const queue = once(() => sqsQueue(requiredSetting("QUEUE_URL")));

export async function handler(event: SQSEvent, context: Context): Promise<SQSBatchResponse> {
  const telemetry = telemetryOf(context);
  const deadline = deadlineOf(context, TO_WIND_UP_MS);

  return withEngine(telemetry, deadline, (engine) =>
    processPartialResponse(
      event,
      (record: SQSRecord) => handleRecord(record, engine, telemetry, deadline),
      new BatchProcessor(EventType.SQS),
      { processInParallel: false, throwOnFullBatchFailure: false },
    ),
  );
}

async function handleRecord(record: SQSRecord, engine: Engine, telemetry: Telemetry, deadline: number) {
  const attempt = Number(record.attributes.ApproximateReceiveCount);
  const startedAt = Date.now();
  let message: JobMessage | undefined;
  let outcome: JobOutcome;
  try {
    message = parseJobMessage(record.body);
    outcome = await consume(engine, queue(), message, { deadline });
  } catch (error) {
    outcome = { status: "failed", rows: 0, error: asFailure(error) };
  }

  const failed = Number(outcome.status === "failed");
  telemetry.publish({
    JobAttempts: 1,
    FailedAttempts: failed,
    JobsSucceeded: 1 - failed,
    JobsDead: attempt >= MAX_ATTEMPTS ? failed : 0,
  });
  const { found = 0, missing = 0 } = outcome.counts ?? {};
  if (found + missing > 0) {
    // A retry may well find gone what an earlier attempt deleted.
    telemetry.publish({ ResourcesDeleted: found, ResourcesGone: attempt === 1 ? missing : 0 });
  }
  if (message) {
    telemetry.publishFor(message.policy, {
      Rows: outcome.rows,
      JobDuration: Date.now() - startedAt,
      Retries: Number(attempt > 1),
      Errors: failed,
    });
  }
  if (outcome.status !== "failed") return;

  const delaySeconds = retryDelay(outcome.error.kind, attempt);
  const job = {
    messageId: record.messageId,
    runId: message?.run,
    policy: message?.policy,
    job: message?.job,
  };
  telemetry.logFailure("job failed", outcome.error, { ...job, attempt, delaySeconds });
  await queue()
    .postpone(record.receiptHandle, delaySeconds)
    .catch((error: unknown) =>
      telemetry.logFailure("retry left to the visibility timeout", asFailure(error), job),
    );
  // Only a throw lists the message in the reply; one that is not listed is deleted.
  throw outcome.error;
}
