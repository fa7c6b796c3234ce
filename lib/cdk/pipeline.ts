import { type Environment, Stack, type StackProps, Stage } from "aws-cdk-lib";
import { BuildSpec } from "aws-cdk-lib/aws-codebuild";
import { PipelineType } from "aws-cdk-lib/aws-codepipeline";
import { CodePipeline, type IFileSetProducer, ManualApprovalStep } from "aws-cdk-lib/pipelines";
import type { Construct } from "constructs";
import { acknowledge } from "./acknowledge.ts";
import type { RetentionProps, ScheduleMode } from "./props.ts";
import { deployIn } from "./stack.ts";

export interface PipelineEnvironment {
  readonly env: Environment;
  /** Imports the VPC, database and secret into `stack`. For staging it is called twice. */
  readonly retention: (stack: Stack) => RetentionProps;
  readonly alarmEmail?: string;
}

export interface RetentionPipelineProps extends StackProps {
  /** The step that checks out the app and synthesises it. */
  readonly synth: IFileSetProducer;
  readonly staging: PipelineEnvironment;
  readonly production: PipelineEnvironment;
}

/** Staging with the schedule off, staging scheduled, then production, with a person's approval between. */
export class RetentionPipeline extends Stack {
  readonly pipeline: CodePipeline;

  constructor(
    scope: Construct,
    id: string,
    { synth, staging, production, ...props }: RetentionPipelineProps,
  ) {
    super(scope, id, props);
    this.pipeline = new CodePipeline(this, "Pipeline", {
      synth,
      pipelineType: PipelineType.V2,
      crossAccountKeys: true,
      enableKeyRotation: true,
      // The build image starts with Node.js 18, which is too old for this package and for the CDK.
      codeBuildDefaults: {
        partialBuildSpec: BuildSpec.fromObject({
          phases: { install: { "runtime-versions": { nodejs: 22 } } },
        }),
      },
    });

    const stage = (name: string, stackName: string, target: PipelineEnvironment, schedule?: ScheduleMode) => {
      const created = new Stage(this, name, { env: target.env });
      const stack = new Stack(created, "Stack", { stackName });
      deployIn(stack, { ...target.retention(stack), ...(schedule && { schedule }) }, target.alarmEmail);
      return created;
    };
    const byHand = new ManualApprovalStep("Approve", {
      comment: "Plan and run staging by hand. Approve if it removed what you expected, and nothing else.",
    });
    const onSchedule = new ManualApprovalStep("Approve", {
      comment:
        "Approve after scheduled runs on staging: over 95% of jobs succeed, under 10% retry, no dead jobs.",
    });

    // CodePipeline lets one release at a time into a wave, so the next cannot replace what awaits approval.
    // Both deployments are of the same stack: the second only turns the schedule on.
    const wave = this.pipeline.addWave("Staging");
    wave.addStage(stage("StagingUnscheduled", `${id}-staging`, staging, "off"), { post: [byHand] });
    wave.addStage(stage("StagingScheduled", `${id}-staging`, staging), { pre: [byHand], post: [onSchedule] });
    this.pipeline.addStage(stage("Production", `${id}-production`, production));

    this.pipeline.buildPipeline();
    acknowledge(this.pipeline, {
      IAM5: "CDK Pipelines writes these roles, for its own artifacts, logs and bootstrap roles.",
      S1: "Only the pipeline reads its artifact bucket.",
    });
  }
}
