import { awsResources, callsOf, useAws } from "./setup.ts";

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

test("a web page that answers in place of the store is not taken for a deletion, or for an empty folder", async () => {
  const body = "<!doctype html><html><body><p>Welcome</p></body></html>";
  aws.intercept(async () => ({ status: 200, headers: { "content-type": "text/html; charset=utf-8" }, body }));
  const resources = awsResources();

  await expect(resources.deleteObjects("media", [{ key: "a" }])).rejects.toThrow(/a web page/);
  await expect(resources.listObjects("media", "a/", false)).rejects.toThrow(/a web page/);
});
