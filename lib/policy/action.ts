import type * as z from "zod";
import type { Action, Policy, PolicyFile, ResourceName, StorePart, Traits, Written } from "./types.ts";

/** Everything that the product knows about one kind of action. */
export interface ActionKind<Details, Input = unknown> {
  /** For what stands under its name in the file. */
  schema: z.ZodType<Details, Input>;
  /** What its name means when it stands alone, if it may. */
  bare?: Details;
  /** It may have `related` beside it. */
  takesRelated?: boolean;
  /** Its part of the sentence in `plan`. */
  describe(action: Action & Details): string;
  traits(action: Action & Details): Traits;
  /** What a deployed consumer must be allowed. */
  permissions?(action: Action & Details, file: PolicyFile, isErasing: boolean): Permission[];
  /** What is wrong with it in this policy, as the rest of a sentence. */
  fault?(action: Action & Details, policy: Omit<Policy, "name">): string | undefined;
  /** Where its store can be swept of orphans. `details` gives nothing for a part of another store. */
  orphans?: {
    details(part: StorePart): Details | undefined;
    /** What listing takes, beside the action's own. */
    permissions(part: StorePart, file: PolicyFile): Permission[];
  };
  /** Why the construct refuses it, if it does. */
  undeployable?(action: Action & Details): string | undefined;
  /** Gives the code that makes its step. Absent where it has no step. */
  load?(): Promise<unknown>;
}

export interface Permission {
  service: string;
  operations: string[];
  /** The last part of the ARN. */
  resource: string;
  /** The ARN names no region or account. */
  isGlobal?: boolean;
  /** Default: the stack's. */
  region?: string;
  /** Condition keys, each with the pattern that it must match. */
  like?: Record<string, string>;
}

/** Each kind of action, under the name that a policy file gives it. */
export type ActionKinds = Record<string, { schema: z.ZodType<object> }>;

/** A parsed action carries its kind under this key, which JSON leaves out. */
export const KIND = Symbol("kind");

export const kindOf = (action: Action): ActionKind<object> => Reflect.get(action, KIND);

export const traitsOf = (action: Action): Traits => kindOf(action).traits(action);

export function writesOf(action: Action): Record<string, Written> {
  const traits = traitsOf(action);
  return traits.role === "write" ? traits.writes : {};
}

export function resourceNamesOf(action: Action): ResourceName[] {
  const traits = traitsOf(action);
  return traits.role === "outside" ? traits.names : [];
}

export function handlerOf(action: Action): string | undefined {
  const traits = traitsOf(action);
  return "handler" in traits ? traits.handler : undefined;
}

/** A policy has one at most. */
export const archiveOf = ({ actions }: Pick<Policy, "actions">): (Action & { to: string }) | undefined =>
  actions.find(
    (action): action is Action & { to: string } => traitsOf(action).role === "archive" && action.if !== false,
  );

export const isArchivedIn = ({ actions }: Policy, deletion: Action): boolean =>
  archiveOf({ actions: actions.slice(0, actions.indexOf(deletion)) }) !== undefined;

export const isErasure = ({ onRequest, servesErasure }: Policy): boolean =>
  (onRequest ?? servesErasure) === true;

/** It deletes rows, or has the user's code do so. */
export function leadsToDelete(action: Action): boolean {
  const traits = traitsOf(action);
  return traits.role === "remove" || (traits.role === "write" && traits.handler !== undefined);
}
