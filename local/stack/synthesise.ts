import { mkdtempSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { App, Stack } from "aws-cdk-lib";
import { Function as Lambda } from "aws-cdk-lib/aws-lambda";
import { Secret } from "aws-cdk-lib/aws-secretsmanager";
import { Retention, type RetentionProps } from "../../lib/cdk/index.ts";
import { secretArn } from "../aws/secrets.ts";
import { ACCOUNT, REGION } from "../offline.ts";
import { type Assembly, DATABASE_SECRET } from "./template.ts";

export interface SynthesisOptions extends Omit<RetentionProps, "database" | "handlers"> {
  /** The name of each handler's function, in the stand-in for Lambda. */
  handlers?: Record<string, string>;
  /** The authority to verify the database against. Without one, TLS is off. */
  ca?: string;
  /** Props that hold constructs. */
  within?(stack: Stack): Partial<RetentionProps>;
}

/** Synthesises the construct, as a user's app would, into a new folder in `parent`. */
export function synthesise(
  parent: string,
  { ca, within, handlers: names = {}, ...props }: SynthesisOptions,
): Assembly {
  const folder = mkdtempSync(join(parent, "cdk-"));
  // Validation takes seconds to start, and is the job of `npm run synth`.
  const app = new App({ outdir: folder, stackTraces: false, builtinCloudFormationValidation: false });
  const stack = new Stack(app, "Local", { env: { account: ACCOUNT, region: REGION } });
  const secret = Secret.fromSecretCompleteArn(stack, "Secret", secretArn(DATABASE_SECRET));
  const handlers = Object.fromEntries(
    Object.entries(names).map(([handler, name]) => [handler, Lambda.fromFunctionName(stack, handler, name)]),
  );
  new Retention(stack, "Retention", {
    ...props,
    handlers,
    ...within?.(stack),
    database: ca ? { secret, ca } : { secret, tls: false },
  });
  const { templateFullPath } = app.synth().getStackArtifact(stack.artifactId);
  return { folder, resources: JSON.parse(readFileSync(templateFullPath, "utf8")).Resources };
}
