import { Logger } from "@aws-lambda-powertools/logger";
import { Metrics } from "@aws-lambda-powertools/metrics";
import type { MetricUnit } from "@aws-lambda-powertools/metrics/types";
import type { Context } from "aws-lambda";
import type { RetentionError } from "../core/errors.ts";
import type { RunEvent } from "../core/results.ts";
import { METRICS, type MetricName, NAMESPACE, POLICY_METRICS, type PolicyMetricName } from "./metrics.ts";
import { firstHolds } from "./reply.ts";

/** CloudWatch cuts a long line, which is then no longer JSON. */
export const HOLDS_LOGGED = 20;

/** One invocation's log lines and metrics. */
export interface Telemetry {
  logger: Logger;
  observe(event: RunEvent): void;
  logFailure(message: string, error: RetentionError, details?: object): void;
  publish(values: Partial<Record<MetricName, number>>): void;
  publishFor(policy: string, values: Partial<Record<PolicyMetricName, number>>): void;
}

export function telemetryOf(context: Context): Telemetry {
  const logger = new Logger();
  logger.addContext(context);

  return {
    logger,

    observe(event) {
      if (event.type === "batch" || event.type === "waiting" || event.type === "vacuum") {
        const { type, ...details } = event;
        logger.info(type, details);
      } else if (event.type === "total") {
        const { name: policy, ...total } = firstHolds(event.report, HOLDS_LOGGED);
        const troubled = total.errors.length + total.holds.length + total.warnings.length > 0;
        logger[troubled ? "warn" : "info"](event.type, { runId: event.runId, policy, ...total });
      }
    },

    logFailure(message, { kind, code, message: cause }, details) {
      logger.error(message, { ...details, kind, code, cause });
    },

    publish: (values) => emit(METRICS, values),
    publishFor: (policy, values) => emit(POLICY_METRICS, values, { policy }),
  };
}

function emit<Name extends string>(
  units: Record<Name, MetricUnit>,
  values: Partial<Record<Name, number>>,
  defaultDimensions?: Record<string, string>,
): void {
  const metrics = new Metrics({ namespace: NAMESPACE, defaultDimensions });
  for (const [name, value] of Object.entries(values) as [Name, number][]) {
    metrics.addMetric(name, units[name], value);
  }
  metrics.publishStoredMetrics();
}
