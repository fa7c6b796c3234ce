import { Stack } from "aws-cdk-lib";
import { Policy, PolicyStatement, type Role } from "aws-cdk-lib/aws-iam";
import type { Action, DeleteObjectsAction, PolicyFile } from "../policy/types.ts";
import { acknowledge } from "./acknowledge.ts";

/** Lets `role` delete what the file's actions name, and nothing for those that the file switches off. */
export function grantDeletes(role: Role, file: PolicyFile): void {
  const statements = file.policies
    .filter((policy) => policy.enabled !== false)
    .flatMap((policy) => policy.actions)
    .filter((action) => action.if !== false)
    .flatMap((action) => statementsFor(Stack.of(role), action));
  if (statements.length === 0) return;

  // As a child of the role, it exists before the function does.
  const policy = new Policy(role, "Deletes", { roles: [role], statements });
  acknowledge(policy, {
    IAM5: "Rows name the collections and objects; a policy can only give their prefix.",
  });
}

function statementsFor(stack: Stack, action: Action): PolicyStatement[] {
  const onCollections = (operation: string, resourceName: string) => [
    new PolicyStatement({
      actions: [`rekognition:${operation}`],
      resources: [stack.formatArn({ service: "rekognition", resource: "collection", resourceName })],
    }),
  ];
  switch (action.kind) {
    case "deleteCollection":
      return onCollections("DeleteCollection", startingWith(action.prefix));
    case "deleteFaces": {
      const { collection, prefix } = action;
      return onCollections("DeleteFaces", "name" in collection ? collection.name : startingWith(prefix));
    }
    case "deleteObjects":
      return onObjects(stack, action);
    case "delete":
    case "set":
    case "copy":
      return [];
  }
}

function onObjects(
  stack: Stack,
  { bucket, prefix, objects, allVersions }: DeleteObjectsAction,
): PolicyStatement[] {
  const bucketArn = `arn:${stack.partition}:s3:::${bucket}`;
  const deletes = new PolicyStatement({
    actions: allVersions ? ["s3:DeleteObject", "s3:DeleteObjectVersion"] : ["s3:DeleteObject"],
    resources: [`${bucketArn}/${startingWith(prefix)}`],
  });
  if (!allVersions && "keys" in objects) return [deletes];

  const lists = new PolicyStatement({
    actions: [allVersions ? "s3:ListBucketVersions" : "s3:ListBucket"],
    resources: [bucketArn],
    conditions: prefix ? { StringLike: { "s3:prefix": startingWith(prefix) } } : undefined,
  });
  return [deletes, lists];
}

/** The parser has refused the characters that IAM would read as wildcards or variables. */
const startingWith = (prefix = ""): string => `${prefix}*`;
