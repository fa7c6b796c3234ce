import { Stack } from "aws-cdk-lib";
import { Grant, type IGrantable } from "aws-cdk-lib/aws-iam";
import type { Construct } from "constructs";
import { refused } from "../core/errors.ts";
import { hasHandler } from "../core/handlers.ts";
import { didYouMean } from "../core/words.ts";
import { handlerOf } from "../policy/action.ts";
import type { PolicyFile } from "../policy/types.ts";
import { liveActions } from "./permissions.ts";
import type { RetentionProps } from "./props.ts";

/** The users' own functions that the file calls. */
export interface Calls {
  /** JSON, of each one's ARN by its handler's name. */
  setting: string | undefined;
  grantTo(grantee: IGrantable): void;
}

export function callsIn(scope: Construct, file: PolicyFile, { handlers = {} }: RetentionProps): Calls {
  const arnOf = (name: string): string => {
    const arn = hasHandler(handlers, name) && handlers[name]?.functionArn;
    if (arn) return arn;
    const hint = didYouMean(
      name,
      Object.keys(handlers).filter((each) => each !== name),
    );
    throw refused(
      `${scope.node.path}: the policies call "${name}", so handlers needs a Lambda function under that name.${hint}`,
    );
  };
  const names = [
    ...liveActions(file).flatMap((action) => handlerOf(action) ?? []),
    ...file.policies.flatMap(({ notice, enabled }) => (notice && enabled !== false ? notice.handler : [])),
  ];
  const arns = Object.fromEntries(names.map((name) => [name, arnOf(name)]));
  return {
    setting: names.length > 0 ? Stack.of(scope).toJsonString(arns) : undefined,
    grantTo(grantee) {
      // A function's own grantInvoke would add all its versions and aliases.
      for (const arn of Object.values(arns))
        Grant.addToPrincipal({ grantee, actions: ["lambda:InvokeFunction"], resourceArns: [arn] });
    },
  };
}
