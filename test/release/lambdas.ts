import { randomUUID } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "@jest/globals";
import { handler as consumer } from "../../lambdas/consumer.ts";
import { loadPolicyFile } from "../../lib/actions/index.ts";
import { newFolder } from "../cli/project.ts";
import { FIXTURES } from "./answers.ts";

/** Gives the handlers in this process a database, the policies of a fixture, and the queues `jobs` and `dead`. */
export async function deploy(aws, url, policies) {
  const { document } = loadPolicyFile(`${FIXTURES}/${policies}`);
  const root = newFolder();
  writeFileSync(join(root, "retention.json"), JSON.stringify(document));
  Object.assign(process.env, {
    LAMBDA_TASK_ROOT: root,
    POWERTOOLS_SERVICE_NAME: "release",
    DATABASE_SECRET_ARN: aws.secrets.put("database", url),
    DATABASE_TLS: "off",
    QUEUE_URL: (await aws.sqs.createQueue("jobs")).url,
    DEAD_LETTER_QUEUE_URL: (await aws.sqs.createQueue("dead")).url,
  });
}

export const context = (alias = "") => ({
  awsRequestId: randomUUID(),
  functionName: "function",
  invokedFunctionArn: `arn:aws:lambda:us-east-1:000000000000:function:function${alias}`,
  getRemainingTimeInMillis: () => 300_000,
});

export async function consumeAll(aws) {
  const Records = (await aws.sqs.receive("jobs", 10)).map(({ MessageId, ReceiptHandle, Body }) => ({
    messageId: MessageId,
    receiptHandle: ReceiptHandle,
    body: Body,
    attributes: { ApproximateReceiveCount: "1" },
  }));
  if (Records.length === 0) return;
  expect(await consumer({ Records }, context())).toEqual({ batchItemFailures: [] });
  await consumeAll(aws);
}
