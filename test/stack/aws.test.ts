import { InvokeCommand, LambdaClient } from "@aws-sdk/client-lambda";
import { DeleteCollectionCommand, RekognitionClient } from "@aws-sdk/client-rekognition";
import { DeleteObjectsCommand, ListObjectVersionsCommand, S3Client } from "@aws-sdk/client-s3";
import { ListDeadLetterSourceQueuesCommand, SQSClient } from "@aws-sdk/client-sqs";
import { startAws } from "../../local/aws.ts";

let aws;
const client = (Client) => new Client({ endpoint: aws.endpoint, maxAttempts: 1 });
beforeEach(async () => {
  aws = await startAws();
});
afterEach(() => aws.stop());

test("a fault reaches the real client as a typed error, and every call is recorded", async () => {
  aws.rekognition.createCollection("one");
  aws.fail("one", "ThrottlingException", 1);
  const remove = () => client(RekognitionClient).send(new DeleteCollectionCommand({ CollectionId: "one" }));

  await expect(remove()).rejects.toMatchObject({ name: "ThrottlingException" });
  await remove();
  await expect(remove()).rejects.toMatchObject({ name: "ResourceNotFoundException" });

  expect(aws.calls.map((call) => call.status)).toEqual([500, 200, 400]);
  expect(aws.calls[0].needs).toEqual([
    { action: "rekognition:DeleteCollection", resource: expect.stringMatching(/:collection\/one$/) },
  ]);
});

test("a versioned bucket keeps the data under a delete marker, and refuses key by key", async () => {
  const bucket = aws.s3.createBucket("photos", { versioned: true });
  const odd = " a&<b>\n007 ";
  bucket.put(odd, "locked");
  bucket.errors.set("locked", "AccessDenied");
  const s3 = client(S3Client);

  const Delete = { Objects: [{ Key: odd }, { Key: "locked" }] };
  const { Errors } = await s3.send(new DeleteObjectsCommand({ Bucket: "photos", Delete }));
  const listed = await s3.send(new ListObjectVersionsCommand({ Bucket: "photos", Prefix: " a" }));

  expect(Errors).toMatchObject([{ Key: "locked", Code: "AccessDenied" }]);
  expect(bucket.keys()).toEqual(["locked"]);
  expect(listed).toMatchObject({ Versions: [{ Key: odd }], DeleteMarkers: [{ Key: odd }] });
});

test("a redrive returns what SQS moved to the DLQ, but not what was sent there", async () => {
  const dlq = await aws.sqs.createQueue("dlq");
  const RedrivePolicy = JSON.stringify({ deadLetterTargetArn: dlq.arn, maxReceiveCount: 1 });
  await aws.sqs.createQueue("jobs", { RedrivePolicy, VisibilityTimeout: "0" });
  await aws.sqs.call("SendMessage", "jobs", { MessageBody: "moved" });
  await aws.sqs.receive("jobs", 1);
  await aws.sqs.receive("jobs", 1);
  await aws.sqs.call("SendMessage", "dlq", { MessageBody: "sent" });
  const sqs = client(SQSClient);

  const { queueUrls } = await sqs.send(new ListDeadLetterSourceQueuesCommand({ QueueUrl: dlq.url }));

  expect(queueUrls).toEqual([aws.sqs.url("jobs")]);
  await expect(aws.sqs.redrive("dlq")).rejects.toThrow("CouldNotDetermineMessageSource");
  expect(await aws.sqs.bodies("jobs")).toEqual(["moved"]);
  expect(await aws.sqs.bodies("dlq")).toEqual(["sent"]);
});

test("an asynchronous invocation is tried three times", async () => {
  const events = [];
  aws.lambda.functions.set("f", async (event) => ({ failed: true, payload: events.push(event) }));

  await client(LambdaClient).send(
    new InvokeCommand({ FunctionName: "f", InvocationType: "Event", Payload: "7" }),
  );
  await aws.lambda.settled();

  expect(events).toEqual([7, 7, 7]);
  expect(aws.lambda.abandoned).toEqual([{ name: "f", event: 7, error: 3 }]);
});
