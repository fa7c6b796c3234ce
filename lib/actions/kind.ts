import type { ActionKind } from "../policy/action.ts";
import type { Action } from "../policy/types.ts";
import type { Bind } from "../rule/binder.ts";

/** Infers `Details` from the schema. `load` is put off until first use, so that reading a policy file loads no database code. */
export const defineAction = <Details, Input>(
  kind: ActionKind<Details, Input> & { load?(): Promise<{ bind: Bind<Action & Details> }> },
): ActionKind<Details, Input> => kind;
