export { type PipelineEnvironment, RetentionPipeline, type RetentionPipelineProps } from "./pipeline.ts";
export type { DatabaseAccess, RetentionProps, ScheduleMode } from "./props.ts";
export { Retention } from "./retention.ts";
