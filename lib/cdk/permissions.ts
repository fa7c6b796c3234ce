import { Stack } from "aws-cdk-lib";
import { Policy, PolicyStatement, type Role } from "aws-cdk-lib/aws-iam";
import { kindOf } from "../actions/index.ts";
import type { Permission } from "../actions/kind.ts";
import type { Action, PolicyFile } from "../policy/types.ts";
import { acknowledge } from "./acknowledge.ts";

/** All but those that the file switches off. */
export const liveActions = (file: PolicyFile): Action[] =>
  file.policies
    .filter((policy) => policy.enabled !== false)
    .flatMap((policy) => policy.actions)
    .concat(file.tables.flatMap((table) => table.resources))
    .filter((action) => action.if !== false);

/** Lets `role` delete what the file's actions name. */
export function grantDeletes(role: Role, file: PolicyFile): void {
  const statements = liveActions(file)
    .flatMap((action) => kindOf(action).permissions?.(action, file) ?? [])
    .map((permission) => statementFor(Stack.of(role), permission));
  if (statements.length === 0) return;

  // As a child of the role, it exists before the function does.
  const policy = new Policy(role, "Deletes", { roles: [role], statements });
  acknowledge(policy, {
    IAM5: "Rows name the collections and objects; a policy can only give their prefix.",
  });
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
