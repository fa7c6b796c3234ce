import { App, Stack } from "aws-cdk-lib";
import { Secret } from "aws-cdk-lib/aws-secretsmanager";
import { Retention } from "pg-retention/cdk";

const app = new App({ outdir: "cdk.out" });
const stack = new Stack(app, "Shop");
new Retention(stack, "Retention", {
  policies: "retention.yaml",
  database: { secret: Secret.fromSecretNameV2(stack, "Database", "shop/database") },
});
app.synth();
