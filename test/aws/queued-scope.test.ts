import { randomUUID } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { jest } from "@jest/globals";
import { newFolder } from "../cli/project.ts";
import { fileOf, items, oldItems, range, setup } from "../support/engine.ts";
import { saying } from "../support/guarantees.ts";
import { useAws } from "./setup.ts";

const aws = useAws();

beforeEach(() => {
  for (const stream of [process.stdout, process.stderr]) jest.spyOn(stream, "write").mockReturnValue(true);
});
afterEach(() => jest.restoreAllMocks());

/** A function as a deployment of `policy` would start it. It reads its policy once, so it is loaded afresh. */
async function deployed(name, policy) {
  process.env.LAMBDA_TASK_ROOT = newFolder();
  writeFileSync(join(process.env.LAMBDA_TASK_ROOT, "retention.json"), JSON.stringify(fileOf(policy)));
  jest.resetModules();
  const { handler } = await import(`../../lambdas/${name}.ts`);
  return (event) =>
    handler(event, {
      awsRequestId: randomUUID(),
      functionName: name,
      invokedFunctionArn: `arn:aws:lambda:us-east-1:000000000000:function:${name}`,
      getRemainingTimeInMillis: () => 300_000,
    });
}

const byShop = { ...oldItems, groupBy: "shop", tenant: "select 'shop ' || items.shop" };
const REFUSED = { status: "failed", rows: 0, errors: [saying(/Start a new run/)] };

test.each([
  ["loses its groupBy", { group: 1 }, oldItems, REFUSED, range(1, 6)],
  ["groups by another column", { group: 1 }, { ...oldItems, groupBy: "shelf" }, REFUSED, range(1, 6)],
  ["loses its tenant", { tenant: "shop 1" }, { ...oldItems, groupBy: "shop" }, REFUSED, range(1, 6)],
  [
    "names other tenants",
    { tenant: "shop 1" },
    { ...byShop, tenant: "select 'shop 1'::text" },
    REFUSED,
    range(1, 6),
  ],
  ["changes only its rule", { group: 1 }, { ...byShop, where: "id > 1" }, { status: "done" }, [1, 4, 5, 6]],
])("a queued job whose policy %s stays within %j", async (_, scope, changed, outcome, left) => {
  const db = await setup(`${items(6, 0, "shop int, shelf int")}
    update items set shop = (id + 2) / 3, shelf = 3 - (id + 2) / 3`);
  Object.assign(process.env, {
    POWERTOOLS_SERVICE_NAME: "test",
    DATABASE_SECRET_ARN: aws.secrets.put("database", db.url),
    DATABASE_TLS: "off",
    QUEUE_URL: (await aws.sqs.createQueue("jobs")).url,
  });
  const producer = await deployed("producer", byShop);
  const { runId } = (await producer({ command: "start", policies: ["p"], ...scope })).result;

  const consumer = await deployed("consumer", changed);
  const receive = () => aws.sqs.receive("jobs", 10);
  for (let messages = await receive(); messages.length > 0; messages = await receive()) {
    await consumer({
      Records: messages.map(({ MessageId, ReceiptHandle, Body }) => ({
        messageId: MessageId,
        receiptHandle: ReceiptHandle,
        body: Body,
        attributes: { ApproximateReceiveCount: "1" },
      })),
    });
  }

  expect(await db.ids("items")).toEqual(left);
  expect((await producer({ command: "report", runId })).result.policies).toMatchObject([outcome]);
});
