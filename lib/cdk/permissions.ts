import { Stack } from "aws-cdk-lib";
import { Policy, PolicyStatement, type Role } from "aws-cdk-lib/aws-iam";
import { kindOf } from "../actions/index.ts";
import type { Permission } from "../actions/kind.ts";
import type { PolicyFile } from "../policy/types.ts";
import { acknowledge } from "./acknowledge.ts";

/** Lets `role` delete what the file's actions name, and nothing for those that the file switches off. */
export function grantDeletes(role: Role, file: PolicyFile): void {
  const statements = file.policies
    .filter((policy) => policy.enabled !== false)
    .flatMap((policy) => policy.actions)
    .concat(file.tables.flatMap((table) => table.resources))
    .filter((action) => action.if !== false)
    .flatMap((action) => kindOf(action).permissions?.(action) ?? [])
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
  { service, operations, resource, isGlobal, like }: Permission,
): PolicyStatement {
  return new PolicyStatement({
    actions: operations.map((operation) => `${service}:${operation}`),
    resources: [stack.formatArn({ service, resource, ...(isGlobal && { region: "", account: "" }) })],
    conditions: like && { StringLike: like },
  });
}
