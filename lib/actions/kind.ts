import type * as z from "zod";
import type { Action, PolicyFile, Traits } from "../policy/types.ts";
import type { Binder } from "../rule/binder.ts";
import type { DatabaseStep, Step } from "../rule/rule.ts";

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
  permissions?(action: Action & Details, file: PolicyFile): Permission[];
  /** Why the construct refuses it, if it does. */
  undeployable?(action: Action & Details): string | undefined;
  /** Loaded on first use, so that reading a policy file loads no database code. Absent where it has no step. */
  load?(): Promise<{ bind: Bind<Action & Details> }>;
}

/** Resolves the action's names against the catalog. `earlier` are the database steps before it. */
export type Bind<Bound> = (binder: Binder, action: Bound, earlier: DatabaseStep[]) => Promise<Step>;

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

/** Infers `Details` from the schema. */
export const defineAction = <Details, Input>(kind: ActionKind<Details, Input>): ActionKind<Details, Input> =>
  kind;
