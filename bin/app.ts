import { readFileSync } from "node:fs";
import { parseArgs } from "node:util";
import { addStacks, checkedApp } from "../lib/cdk/app.ts";
import { RetentionError } from "../lib/policy/errors.ts";

// The CDK's CLI reads cdk.json and -c itself. `npm run synth` goes without it, because it calls AWS.
const { values } = parseArgs({ options: { context: { type: "string", short: "c", multiple: true } } });
const flags = Object.fromEntries((values.context ?? []).map((pair) => pair.split(/=(.*)/s)));
const { context } = JSON.parse(readFileSync(new URL("../cdk.json", import.meta.url), "utf8"));

try {
  const outdir = process.env.CDK_OUTDIR ?? "cdk.out";
  const app = checkedApp({ outdir, autoSynth: false, context: { ...context, ...flags } });
  addStacks(app);
  for (const stack of app.synth().stacksRecursively)
    console.error(`${stack.stackName}: ${stack.templateFullPath}`);
} catch (error) {
  if (!(error instanceof RetentionError)) throw error;
  console.error(error.message);
  process.exitCode = 2;
}
