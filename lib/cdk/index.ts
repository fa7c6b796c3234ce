export { type PipelineEnvironment, RetentionPipeline, type RetentionPipelineProps } from "./pipeline.ts";
export type { DatabaseAccess, FunctionOverrides, RetentionProps, ScheduleMode } from "./props.ts";
export { Retention } from "./retention.ts";
export type { AlarmThresholds } from "./thresholds.ts";
