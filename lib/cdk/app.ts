import { App, type AppProps, Stack, Validations } from "aws-cdk-lib";
import { CodePipelineSource, ShellStep } from "aws-cdk-lib/pipelines";
import { AwsSolutionsChecks } from "cdk-nag";
import { refused } from "../core/errors.ts";
import {
  existingContext,
  givenKeys,
  importExisting,
  pipelineContext,
  readContext,
  refuseUnknownKeys,
  trialContext,
} from "./context.ts";
import { type PipelineEnvironment, RetentionPipeline } from "./pipeline.ts";
import { deployIn } from "./stack.ts";
import { deployTrial } from "./trial.ts";

/** An app whose synthesis fails on any finding of cdk-nag or of the CDK's template validation. */
export function checkedApp(props: AppProps = {}): App {
  const app = new App({
    ...props,
    context: { "@aws-cdk/core:validateAgainstDefaultRules": true, ...props.context },
  });
  Validations.of(app).addPlugins(new AwsSolutionsChecks(app));
  return app;
}

/** Adds what the context asks for: a pipeline, a stack for an existing database, or else a trial. */
export function addStacks(app: App): void {
  refuseUnknownKeys(app);
  if (givenKeys(app, pipelineContext).length > 0) {
    addPipeline(app);
  } else if (givenKeys(app, existingContext).some((key) => !(key in trialContext.shape))) {
    const context = readContext(app, existingContext);
    const stack = new Stack(app, "PgRetention");
    deployIn(stack, importExisting(stack, context), context.alarmEmail);
  } else {
    deployTrial(new Stack(app, "PgRetentionTrial"), readContext(app, trialContext));
  }
}

function addPipeline(app: App): void {
  const stray = givenKeys(app, existingContext);
  if (stray.length > 0) {
    throw refused(`With a pipeline, ${stray.join(", ")} must go inside staging or production.`);
  }
  const { pipeline, staging, production } = readContext(app, pipelineContext);
  const { account, region, repository, branch, connectionArn } = pipeline;
  const environment = (context: typeof staging): PipelineEnvironment => ({
    env: { account: context.account, region: context.region },
    retention: (stack) => importExisting(stack, context),
    alarmEmail: context.alarmEmail,
  });
  new RetentionPipeline(app, "PgRetention", {
    stackName: "PgRetention-pipeline",
    env: { account, region },
    synth: new ShellStep("Synth", {
      input: CodePipelineSource.connection(repository, branch, { connectionArn }),
      commands: ["npm ci", "npm run synth"],
    }),
    staging: environment(staging),
    production: environment(production),
  });
}
