import { listDeadJobs, redriveDeadJobs } from "../../lib/aws/dlq.ts";
import { withLastErrors } from "../../lib/aws/last-errors.ts";
import { sqsQueue } from "../../lib/aws/queue.ts";
import { regionOf } from "../../lib/sdk/settings.ts";
import { json } from "../../local/aws/service.ts";
import { callsOf, job, jobs, RUN, useAws } from "./setup.ts";

const aws = useAws();
let queueUrl;
let deadLetterQueueUrl;

beforeEach(async () => {
  const dead = await aws.sqs.createQueue("dead");
  const RedrivePolicy = JSON.stringify({ deadLetterTargetArn: dead.arn, maxReceiveCount: 4 });
  deadLetterQueueUrl = dead.url;
  queueUrl = (await aws.sqs.createQueue("jobs", { RedrivePolicy })).url;
});

const numbersIn = async (queue) =>
  (await aws.sqs.bodies(queue)).map((body) => JSON.parse(body).job).sort((a, b) => a - b);

/** Has SQS turn down the first entry of the next request, and take the rest. */
function failFirstEntry(Code, SenderFault) {
  const remove = aws.intercept(async ({ operation, input }, perform) => {
    if (operation !== "SendMessageBatch") return perform();
    remove();
    const [first, ...Entries] = input.Entries;
    const reply = await aws.sqs.call(operation, "jobs", { Entries });
    return json({ ...reply, Failed: [{ Id: first.Id, Code, SenderFault }] });
  });
}

describe("sending jobs", () => {
  test("they go ten to a request", async () => {
    await sqsQueue(queueUrl).send(jobs(205));
    expect(await numbersIn("jobs")).toEqual(jobs(205).map(({ job }) => job));
    expect(aws.calls).toHaveLength(21);
  });

  test("an entry that SQS failed is sent again, alone", async () => {
    failFirstEntry("InternalError", false);
    await sqsQueue(queueUrl).send(jobs(3));
    expect(await numbersIn("jobs")).toEqual([1, 2, 3]);
  });

  test("an entry that SQS blames on the sender fails the send", async () => {
    failFirstEntry("InvalidMessageContents", true);
    await expect(sqsQueue(queueUrl).send(jobs(3))).rejects.toMatchObject({ kind: "permanent" });
    expect(aws.calls).toHaveLength(1);
  });

  test("after a failure no more requests start", async () => {
    aws.fail("SendMessageBatch", "AccessDeniedException");
    await expect(sqsQueue(queueUrl).send(jobs(1000))).rejects.toThrow("access was denied");
    expect(aws.calls).toHaveLength(8);
  });
});

describe("dead jobs", () => {
  beforeEach(async () => {
    await sqsQueue(deadLetterQueueUrl).send([...jobs(24), job(25, "audit")]);
    await aws.sqs.call("SendMessage", "dead", { MessageBody: "ann@example.com" });
  });

  test("listing shows them all, quotes no stray message, and leaves them visible", async () => {
    const dead = await listDeadJobs({ deadLetterQueueUrl });

    expect(dead.filter(({ job }) => job)).toHaveLength(25);
    expect(dead.find(({ job }) => !job).error).toContain("not a version 1");
    expect(JSON.stringify(dead)).not.toContain("example.com");
    expect((await aws.sqs.contents("dead")).ready).toHaveLength(26);
  });

  test("a redrive finds the job queue, and leaves what is not a job", async () => {
    expect(await redriveDeadJobs({ deadLetterQueueUrl })).toEqual({ redriven: 25, left: 1 });
    expect(await numbersIn("jobs")).toHaveLength(25);
    expect((await aws.sqs.contents("dead")).ready).toMatchObject([{ body: "ann@example.com" }]);
  });

  test("a redrive can take one policy's jobs", async () => {
    await redriveDeadJobs({ deadLetterQueueUrl, queueUrl, policies: ["audit"] });
    expect(await numbersIn("jobs")).toEqual([25]);
    expect((await aws.sqs.contents("dead")).ready).toHaveLength(25);
  });

  test("a redrive that cannot send loses nothing", async () => {
    aws.fail("SendMessageBatch", "AccessDeniedException");
    await expect(redriveDeadJobs({ deadLetterQueueUrl, queueUrl })).rejects.toThrow("access was denied");
    expect(callsOf(aws, "DeleteMessageBatch")).toEqual([]);
    expect((await aws.sqs.contents("dead")).ready).toHaveLength(26);
  });

  test("the job queue, given by mistake, is not redriven", async () => {
    await expect(redriveDeadJobs({ deadLetterQueueUrl: queueUrl })).rejects.toMatchObject({
      kind: "refused",
    });
  });
});

test("a last error is shown only for the same job of the same run", async () => {
  const dead = await withLastErrors(
    jobs(2).map((job) => ({ job })),
    async () => [
      { run: RUN, job: 1, error: "denied" },
      { run: "another", job: 2, error: "timed out" },
    ],
  );
  expect(dead.map(({ error }) => error)).toEqual(["denied", undefined]);
});

test.each([
  ["https://sqs.eu-west-2.amazonaws.com/111111111111/jobs", "eu-west-2"],
  ["arn:aws-cn:lambda:cn-north-1:111111111111:function:producer", "cn-north-1"],
  ["producer", undefined],
])("%s is in region %s", (address, region) => {
  expect(regionOf(address)).toBe(region);
});
