import { Stack } from "aws-cdk-lib";
import { PolicyStatement } from "aws-cdk-lib/aws-iam";
import { refused } from "../core/errors.ts";
import { groupBy } from "../core/lists.ts";
import type { Permission } from "../policy/action.ts";
import { kindOf } from "../policy/action.ts";
import type { Action, Policy, PolicyFile } from "../policy/types.ts";
import type { Handler } from "./handler.ts";

const enabledIn = (file: PolicyFile): Policy[] => file.policies.filter((policy) => policy.enabled !== false);

/** All but those that the file switches off. */
export const liveActions = (file: PolicyFile): Action[] =>
  [
    ...enabledIn(file).flatMap(({ actions }) => actions),
    ...file.tables.flatMap(({ resources }) => resources),
  ].filter((action) => action.if !== false);

/** What a sweep of orphans lists and looks at. `plan` needs that too. */
export const listingPermissions = (file: PolicyFile): Permission[] =>
  enabledIn(file).flatMap(
    ({ orphans }) => (orphans && kindOf(orphans.action).orphans?.permissions(orphans, file)) ?? [],
  );

/** An erasure also deletes what waits for another policy's undo, so any action may serve one. */
export function consumerPermissions(file: PolicyFile): Permission[] {
  const erases = enabledIn(file).some(({ onRequest }) => onRequest);
  const mayErase = (action: Action): boolean =>
    erases &&
    !file.policies.some(({ actions, onRequest, undo }) => !onRequest && !undo && actions.includes(action));
  const sweeping = enabledIn(file).flatMap(({ orphans }) => orphans?.action ?? []);
  return [
    ...liveActions(file).flatMap((action) =>
      [false, ...(mayErase(action) ? [true] : [])].flatMap(
        (is) => kindOf(action).permissions?.(action, file, is) ?? [],
      ),
    ),
    ...sweeping.flatMap((action) => kindOf(action).permissions?.(action, file, false) ?? []),
    ...listingPermissions(file),
  ];
}

/** IAM allows a role 10,240 characters of inline policy, and the function's other statements take some. */
const MOST_CHARACTERS = 7_500;

export function grant(handler: Handler, id: string, permissions: Permission[]): void {
  const stack = Stack.of(handler);
  // A listing's prefixes share a statement for their bucket, and other resources one for their operations.
  const alike = groupBy(permissions, ({ service, operations, resource, like }) =>
    JSON.stringify([service, operations, like && [resource, Object.keys(like)]]),
  );
  const statements = [...alike.values()].map((same) => statementFor(stack, same));
  if (statements.length === 0) return;

  const { length } = JSON.stringify(statements);
  if (length > MOST_CHARACTERS) {
    throw refused(
      `${handler.node.path}: the buckets, prefixes and collections in the policies take ${length} characters of IAM policy, and a role has room ` +
        `for ${MOST_CHARACTERS}. Give several actions one shorter prefix, or split the file between two constructs.`,
    );
  }
  handler.allow(
    id,
    statements,
    "Rows name the collections and objects; a policy can only give their prefix, and a list of collections takes none.",
  );
}

function statementFor(stack: Stack, same: Permission[]): PolicyStatement {
  const distinct = (values: string[]): string[] => [...new Set(values)];
  const arnOf = ({ service, resource, region, isGlobal }: Permission): string =>
    resource === "*"
      ? resource
      : stack.formatArn({ service, resource, region, ...(isGlobal && { region: "", account: "" }) });
  const patterns = [
    ...groupBy(
      same.flatMap(({ like = {} }) => Object.entries(like)),
      ([key]) => key,
    ),
  ].map(([key, entries]) => {
    const values = distinct(entries.map(([, pattern]) => pattern));
    return [key, values.length > 1 ? values : values[0]];
  });
  return new PolicyStatement({
    actions: distinct(
      same.flatMap(({ service, operations }) => operations.map((operation) => `${service}:${operation}`)),
    ),
    resources: distinct(same.map(arnOf)),
    conditions: patterns.length > 0 ? { StringLike: Object.fromEntries(patterns) } : undefined,
  });
}
