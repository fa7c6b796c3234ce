import { Validations } from "aws-cdk-lib";
import type { IConstruct } from "constructs";

/** Records why rules of cdk-nag's AwsSolutions pack do not apply to `scope`: each rule's id, and the reason. */
export function acknowledge(scope: IConstruct, reasons: Record<string, string>): void {
  for (const [rule, reason] of Object.entries(reasons)) {
    Validations.of(scope).acknowledge({ id: `AwsSolutions-${rule}`, reason });
  }
}
