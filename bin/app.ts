import { readFileSync } from "node:fs";
import { Command } from "commander";
import { addStacks, checkedApp } from "../lib/cdk/app.ts";
import { RetentionError } from "../lib/core/errors.ts";

// The CDK's CLI reads cdk.json and -c itself. `npm run synth` goes without it, because it calls AWS.
const { context } = JSON.parse(readFileSync(new URL("../cdk.json", import.meta.url), "utf8"));
new Command("npm run synth --")
  .option("-c, --context <key=value>", "a context value of docs/deployment.md", (pair) => {
    const [key = "", value = ""] = pair.split(/=(.*)/s);
    context[key] = value;
  })
  .parse();

try {
  const app = checkedApp({ outdir: process.env.CDK_OUTDIR ?? "cdk.out", autoSynth: false, context });
  addStacks(app);
  for (const stack of app.synth().stacksRecursively)
    console.error(`${stack.stackName}: ${stack.templateFullPath}`);
} catch (error) {
  if (!(error instanceof RetentionError)) throw error;
  console.error(error.message);
  process.exitCode = 2;
}
