// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these are a policy file's variables.
import { App, Stack } from "aws-cdk-lib";
import { Bucket } from "aws-cdk-lib/aws-s3";
import { Secret } from "aws-cdk-lib/aws-secretsmanager";
import { Retention } from "../../lib/cdk/index.ts";
import { built } from "../support/built.ts";
import { inspect, scratch } from "./template.ts";

beforeAll(() => built("lambdas"), 120_000);

const policies = {
  rekognition: { region: "${FACES}" },
  policies: {
    p: {
      table: "items",
      where: "old",
      actions: [
        { deleteObjects: { bucket: "${BUCKET}", prefix: "${STAGE}/", under: "folder" } },
        { deleteObjects: { bucket: "elsewhere", key: "k", endpoint: "https://store.example" } },
        { deleteObjects: { bucket: "near", key: "k", endpoint: "https://s3.eu-west-1.amazonaws.com" } },
        { deleteFaces: { collection: "${BUCKET}", prefix: "local", face: "f" } },
        "delete",
      ],
    },
  },
};

function synthesise(variablesIn) {
  const app = new App({ outdir: scratch(), stackTraces: false, builtinCloudFormationValidation: false });
  const stack = new Stack(app, "Local");
  const database = { secret: new Secret(stack, "Secret") };
  new Retention(stack, "Retention", {
    policies,
    database,
    storeSecret: new Secret(stack, "Keys"),
    variables: variablesIn(stack),
  });
  return inspect(app.synth(), stack);
}

test("a bucket of the same stack can be named, and only it is granted", () => {
  const template = synthesise((stack) => ({
    BUCKET: new Bucket(stack, "Media").bucketName,
    STAGE: "dev",
    FACES: "eu-west-2",
  }));
  expect(template.grantsOf("RetentionConsumerRole").filter((grant) => /^(s3|rek)/.test(grant))).toEqual([
    "rekognition:DeleteFaces arn:<AWS::Partition>:rekognition:eu-west-2:<AWS::AccountId>:collection/<Media>",
    "s3:DeleteObject arn:<AWS::Partition>:s3:::<Media>/dev/*",
    "s3:DeleteObject arn:<AWS::Partition>:s3:::near/*",
    's3:ListBucket arn:<AWS::Partition>:s3:::<Media> {"StringLike":{"s3:prefix":"dev/*"}}',
  ]);
  expect(template.environmentOf("Consumer").STORE_SECRET_ARN).toBe("<Keys>");
  expect(template.grantsOf("RetentionConsumerRole")).toContain("secretsmanager:GetSecretValue <Keys>");
  for (const handler of ["Producer", "Consumer", "Stats"]) {
    expect(JSON.parse(template.fileOf(handler, "retention.json"))).toEqual(policies);
    expect(JSON.parse(template.environmentOf(handler).POLICY_VARIABLES)).toMatchObject({ BUCKET: "<Media>" });
  }
});

test("the environment of the synthesis is not read, and a plain value is checked", () => {
  process.env.STAGE = "dev";
  const given = { BUCKET: "local", FACES: "eu-west-2" };
  expect(() => synthesise(() => given)).toThrow(
    "needs ${STAGE}, which is not set in the construct's variables.",
  );
  delete process.env.STAGE;
  expect(() => synthesise(() => ({ ...given, STAGE: "*" }))).toThrow(
    "prefix must be the plain start of a key",
  );
});
