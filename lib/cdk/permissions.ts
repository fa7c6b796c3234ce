import { Stack } from "aws-cdk-lib";
import { PolicyStatement } from "aws-cdk-lib/aws-iam";
import type { Permission } from "../policy/action.ts";
import { kindOf } from "../policy/action.ts";
import type { Action, PolicyFile } from "../policy/types.ts";
import type { Handler } from "./handler.ts";

/** All but those that the file switches off. */
export const liveActions = (file: PolicyFile): Action[] =>
  file.policies
    .filter((policy) => policy.enabled !== false)
    .flatMap((policy) => policy.actions)
    .concat(file.tables.flatMap((table) => table.resources))
    .filter((action) => action.if !== false);

/** Lets `handler` delete what the file's actions name. */
export function grantDeletes(handler: Handler, file: PolicyFile): void {
  const statements = liveActions(file)
    .flatMap((action) => kindOf(action).permissions?.(action, file) ?? [])
    .map((permission) => statementFor(Stack.of(handler), permission));
  if (statements.length === 0) return;
  handler.allow(
    "Deletes",
    statements,
    "Rows name the collections and objects; a policy can only give their prefix.",
  );
}

function statementFor(
  stack: Stack,
  { service, operations, resource, isGlobal, region, like }: Permission,
): PolicyStatement {
  return new PolicyStatement({
    actions: operations.map((operation) => `${service}:${operation}`),
    resources: [stack.formatArn({ service, resource, region, ...(isGlobal && { region: "", account: "" }) })],
    conditions: like && { StringLike: like },
  });
}
