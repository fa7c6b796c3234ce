import { Metric, type MetricOptions } from "aws-cdk-lib/aws-cloudwatch";
import type { IFunction } from "aws-cdk-lib/aws-lambda";
import { type MetricName, NAMESPACE, type PolicyMetricName } from "../aws/metrics.ts";
import type { Queues } from "./queues.ts";

/** What the alarms and the dashboard watch. */
export interface Watched extends Queues {
  deploymentName: string;
  producer: IFunction;
  /** Where applications have one of their own. */
  onDemandProducer?: IFunction;
  erasure?: IFunction;
  consumer: IFunction;
}

/** The handlers' own metrics. They are summed unless `options` says otherwise. */
export function metricsOf({ deploymentName: service }: Watched) {
  const build = (metricName: string, dimensionsMap: Record<string, string>, options?: MetricOptions) =>
    new Metric({ namespace: NAMESPACE, metricName, dimensionsMap, statistic: "Sum", ...options });
  return {
    metric: (name: MetricName, options?: MetricOptions) => build(name, { service }, options),
    policyMetric: (name: PolicyMetricName, policy: string, options?: MetricOptions) =>
      build(name, { service, policy }, { label: policy, ...options }),
  };
}
