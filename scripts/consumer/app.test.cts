import { App, Stack } from "aws-cdk-lib";
import { Secret } from "aws-cdk-lib/aws-secretsmanager";
import { Retention } from "pg-retention/cdk";

declare function test(name: string, body: () => void): void;

test("the construct finds its functions", () => {
  const stack = new Stack(new App({ outdir: "cdk.test.out" }), "Shop");
  new Retention(stack, "Retention", {
    policies: "retention.yaml",
    database: { secret: Secret.fromSecretNameV2(stack, "Database", "shop/database") },
  });
});
