import { lambdaHandlers } from "../../lib/actions/call/lambda.ts";
import { awsResources, callsOf, RUN, useAws } from "./setup.ts";

const aws = useAws();

const NAMES = ["Icon\r", "a\r\nb", "a b+c", "%41%", "tab\t", "é😀", "bell\x07", "x/../\x01?#+ %", "\uffff"];
const KEYS = NAMES.map((name) => `a+ b/${name}`);
const NEIGHBOURS = ["a  b/a b c", "a+ b\x01", "a+ c/Icon\n"];

test.each([false, true])(
  "a folder of odd keys is listed exactly and emptied (versions: %s)",
  async (versioned) => {
    const bucket = aws.s3.createBucket("media", { versioned });
    bucket.put(...KEYS, ...KEYS, ...NEIGHBOURS);
    aws.s3.pageSize = 1;
    const resources = awsResources();

    const listed = await resources.listObjects("media", "a+ b/", versioned);
    expect(listed.map(({ key }) => key)).toEqual((versioned ? [...KEYS, ...KEYS] : [...KEYS]).sort());
    expect(await resources.deleteObjects("media", listed)).toEqual(listed.map(() => "deleted"));
    expect(bucket.versions().map(({ key }) => key)).toEqual(NEIGHBOURS);
    expect(callsOf(aws, "DeleteObjects")).toHaveLength(1);
  },
);

test("each odd key has its own answer, in the order asked", async () => {
  const bucket = aws.s3.createBucket("media");
  const keys = ["locked\x01", "plain", "locked\r", "free\x01"];
  bucket.put(...keys);
  bucket.errors.set("locked\x01", "AccessDenied").set("locked\r", "InternalError");

  const answers = await awsResources().deleteObjects(
    "media",
    keys.map((key) => ({ key })),
  );

  expect(answers).toMatchObject([{ code: "AccessDenied" }, "deleted", { code: "InternalError" }, "deleted"]);
  expect(bucket.keys()).toEqual(["locked\x01", "locked\r"]);
});

test("a missing bucket fails a key that is deleted by itself", async () => {
  expect(await awsResources().deleteObjects("mdeia", [{ key: "\x01" }])).toMatchObject([
    { code: "NoSuchBucket" },
  ]);
});

test("the keys of a store that does not encode them are taken as they come", async () => {
  const body = "<ListBucketResult><Contents><Key>a+b%20</Key></Contents></ListBucketResult>";
  aws.intercept(async () => ({ status: 200, body }));
  expect(await awsResources().listObjects("media", "a", false)).toEqual([{ key: "a+b%20" }]);
});

test.each([
  ["a web page", "<!doctype html><html><body><p>Welcome</p></body></html>", /a web page/],
  ["a piece of a page", "<h1>It works!</h1>", /something else/],
  ["other XML", '<?xml version="1.0"?><ListAllMyBucketsResult/>', /something else/],
  ["JSON", "{}", /something else/],
  ["nothing", "", /nothing/],
])("%s, with status 200, is not taken for a deletion or for an empty folder", async (_, body, words) => {
  aws.intercept(async () => ({ status: 200, headers: { "content-type": "text/html; charset=utf-8" }, body }));
  const resources = awsResources();
  const permanent = { kind: "permanent" };

  await expect(resources.deleteObjects("media", [{ key: "a" }])).rejects.toThrow(words);
  await expect(resources.listObjects("media", "a/", false)).rejects.toThrow(words);
  await expect(resources.listObjects("media", "a/", true)).rejects.toThrow(words);
  expect(await resources.deleteObjects("media", [{ key: "\x01" }])).toMatchObject([{ code: "NotAStore" }]);
  await expect(resources.deleteCollection("event-1")).rejects.toMatchObject(permanent);
  await expect(resources.deleteFaces("event-1", [RUN])).rejects.toMatchObject(permanent);
});

test.each([
  ["of objects, in answer to one of versions", true, "<ListBucketResult></ListBucketResult>"],
  ["that is cut off", false, "<ListBucketResult><Contents><Key>a/1</Key></Contents>"],
  ["with no next page", false, "<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>"],
  ["with no next version", true, "<ListVersionsResult><IsTruncated>true</IsTruncated></ListVersionsResult>"],
])("a listing %s is not taken for the whole folder", async (_, allVersions, body) => {
  aws.intercept(async () => ({ status: 200, body }));
  await expect(awsResources().listObjects("media", "a/", allVersions)).rejects.toMatchObject({
    kind: "permanent",
  });
});

test("an error that S3 sends after status 200 is that error", async () => {
  aws.intercept(async () => ({ status: 200, body: "<Error><Code>SlowDown</Code></Error>" }));
  await expect(awsResources().deleteObjects("media", [{ key: "a" }])).rejects.toMatchObject({
    kind: "throttled",
  });
});

test("a reply with a declaration, a namespace and no content is S3's", async () => {
  const body = '<?xml version="1.0"?>\n<DeleteResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/"/>\n';
  aws.intercept(async () => ({ status: 200, body }));
  expect(await awsResources().deleteObjects("media", [{ key: "a" }])).toEqual(["deleted"]);
});

test.each(["<h1>It works!</h1>", ""])("%j from Lambda's address is not a handler's success", async (body) => {
  aws.intercept(async () => ({ status: 200, body }));
  const { search } = lambdaHandlers({ search: "arn:aws:lambda:us-east-1:000000000000:function:f" });
  await expect(search([{ id: "1" }], {})).rejects.toMatchObject({ code: "NotAnAnswer" });
});
