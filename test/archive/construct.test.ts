import { App, Stack } from "aws-cdk-lib";
import { Bucket } from "aws-cdk-lib/aws-s3";
import { Secret } from "aws-cdk-lib/aws-secretsmanager";
import { Retention } from "../../lib/cdk/index.ts";
import { inspect, scratch } from "../cdk/template.ts";
import { built } from "../support/built.ts";

beforeAll(() => built("lambdas"), 120_000);

function synthesise(...archives) {
  const app = new App({ outdir: scratch(), stackTraces: false, builtinCloudFormationValidation: false });
  const stack = new Stack(app, "Local");
  const policies = archives.map((archive, n) => [
    `p${n}`,
    { table: "t", where: "old", actions: [{ archive }, "delete"] },
  ]);
  new Retention(stack, "Retention", {
    policies: { policies: Object.fromEntries(policies) },
    database: { secret: new Secret(stack, "Secret") },
    variables: { BUCKET: new Bucket(stack, "Vault").bucketName },
  });
  return inspect(app.synth(), stack);
}

test("the consumer may write under each archive's prefix, and do nothing else there", () => {
  const template = synthesise({ to: `s3://$\{BUCKET}/db` }, { to: "s3://whole" });

  expect(template.grantsOf("RetentionConsumerRole").filter((grant) => grant.startsWith("s3"))).toEqual([
    "s3:PutObject arn:<AWS::Partition>:s3:::<Vault>/db/*",
    "s3:PutObject arn:<AWS::Partition>:s3:::whole/*",
  ]);
});

test("a folder is refused", () => {
  expect(() => synthesise({ to: "/var/archive" })).toThrow(/p0: archives to a folder.*s3:\/\/bucket/);
});
