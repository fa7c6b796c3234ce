import { randomUUID } from "node:crypto";
import { jest } from "@jest/globals";
import { AwsError } from "../../local/aws/service.ts";
import { awsResources, callsOf, useAws } from "./setup.ts";

const aws = useAws();
afterEach(() => jest.restoreAllMocks());

describe("collections", () => {
  test("one that is deleted is told from one that was already gone", async () => {
    aws.rekognition.createCollection("event-1");
    const resources = awsResources();
    expect(await resources.deleteCollection("event-1")).toBe("deleted");
    expect(await resources.deleteCollection("event-1")).toBe("gone");
  });

  test.each([
    ["ThrottlingException", "throttled"],
    ["ProvisionedThroughputExceededException", "throttled"],
    ["InternalServerError", "transient"],
    ["AccessDeniedException", "permanent"],
    ["InvalidParameterException", "permanent"],
    ["SomethingNew", "permanent"],
  ])("%s is %s, after one attempt", async (code, kind) => {
    aws.fail("DeleteCollection", code);
    await expect(awsResources().deleteCollection("event-1")).rejects.toMatchObject({ kind, code });
    expect(aws.calls).toHaveLength(1);
  });

  test("a failure names the collection and leaves out what AWS said", async () => {
    aws.intercept(() => Promise.reject(new AwsError("InvalidParameterException", "ann@example.com")));
    await expect(awsResources().deleteCollection("event-1")).rejects.toThrow(
      /^Could not delete collection "event-1" \(InvalidParameterException\): AWS refused the request\.$/,
    );
  });

  test("a call that is never answered ends at its deadline", async () => {
    const deadline = new AbortController();
    const timeout = jest.spyOn(AbortSignal, "timeout").mockReturnValue(deadline.signal);
    aws.intercept(() => new Promise(() => deadline.abort()));
    await expect(awsResources().deleteCollection("event-1")).rejects.toMatchObject({
      kind: "transient",
      message: expect.stringContaining("did not answer in time"),
    });
    expect(timeout).toHaveBeenCalledWith(10_000);
  });

  test("an endpoint that is down is a transient failure", async () => {
    const resources = awsResources();
    await resources.deleteCollection("event-1");
    await aws.stop();
    aws.stop = async () => {};
    await expect(resources.deleteCollection("event-1")).rejects.toMatchObject({ kind: "transient" });
  });

  test.each([
    [["AWS_REGION"], "Set AWS_REGION"],
    [["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "no AWS credentials were found"],
  ])("without %s the error says what to set", async (names, advice) => {
    for (const name of names) delete process.env[name];
    await expect(awsResources().deleteCollection("event-1")).rejects.toMatchObject({
      kind: "permanent",
      message: expect.stringContaining(advice),
    });
  });
});

describe("faces", () => {
  test("each face has its own answer, in the order asked", async () => {
    const [stored, missing, associated] = [randomUUID(), randomUUID(), randomUUID()];
    aws.rekognition.createCollection("people", [stored, associated]);
    aws.rekognition.associated.add(associated);

    const answers = await awsResources().deleteFaces("people", [
      associated,
      "Ann Lee",
      missing,
      stored,
      stored,
    ]);

    expect(answers).toMatchObject([
      { kind: "permanent", code: "ASSOCIATED_TO_AN_EXISTING_USER" },
      { kind: "permanent", code: "InvalidFaceId" },
      "gone",
      "deleted",
      "deleted",
    ]);
    expect(answers[1].message).not.toContain("Ann");
    expect([...aws.rekognition.collections.get("people")]).toEqual([associated]);
  });

  test("the faces of a collection that is gone are gone", async () => {
    expect(await awsResources().deleteFaces("people", [randomUUID()])).toEqual(["gone"]);
  });
});

describe("objects", () => {
  test("an error inside a 200 fails only its own key", async () => {
    const bucket = aws.s3.createBucket("uploads");
    const keys = [" a <&> é ", "locked ", "busy", "locked"];
    bucket.put(...keys);
    bucket.errors.set("locked ", "AccessDenied").set("busy", "InternalError");

    const answers = await awsResources().deleteObjects(
      "uploads",
      keys.map((key) => ({ key })),
    );

    expect(answers).toMatchObject(["deleted", { kind: "permanent" }, { kind: "transient" }, "deleted"]);
    expect(bucket.keys()).toEqual(["busy", "locked "]);
  });

  test("an error that fits no key fails the whole request", async () => {
    const body = "<DeleteResult><Error><Key>other</Key><Code>AccessDenied</Code></Error></DeleteResult>";
    aws.intercept(async () => ({ status: 200, body }));
    await expect(awsResources().deleteObjects("uploads", [{ key: "a" }])).rejects.toThrow("AccessDenied");
  });

  test("a missing bucket is a failure, never a deletion", async () => {
    await expect(awsResources().deleteObjects("uplaods", [{ key: "a" }])).rejects.toMatchObject({
      kind: "permanent",
      code: "NoSuchBucket",
    });
  });

  test("SlowDown is throttling, after one attempt", async () => {
    aws.fail("DeleteObjects", "SlowDown");
    await expect(awsResources().deleteObjects("uploads", [{ key: "a" }])).rejects.toMatchObject({
      kind: "throttled",
    });
    expect(callsOf(aws, "DeleteObjects")).toHaveLength(1);
  });

  test("listing follows every page, and deleting what it finds erases versions and markers", async () => {
    const bucket = aws.s3.createBucket("uploads", { versioned: true });
    bucket.put("e/1/a", "e/1/a", "e/1/b", "e/1/c", "e/1/d", "e/10/a");
    bucket.delete("e/1/b");
    aws.s3.pageSize = 2;
    const resources = awsResources();

    const current = await resources.listObjects("uploads", "e/1/", false);
    expect(current).toEqual([{ key: "e/1/a" }, { key: "e/1/c" }, { key: "e/1/d" }]);
    await resources.deleteObjects("uploads", await resources.listObjects("uploads", "e/1/", true));
    expect(bucket.versions().map(({ key }) => key)).toEqual(["e/10/a"]);
  });
});
