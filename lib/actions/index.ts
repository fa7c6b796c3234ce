import type { Action, ResourceName, Traits, Written } from "../policy/types.ts";
import { archiveAction } from "./archive/index.ts";
import { callAction } from "./call/index.ts";
import { copyAction } from "./copy/index.ts";
import { deleteAction } from "./delete/index.ts";
import type { ActionKind } from "./kind.ts";
import { deleteCollectionAction, deleteFacesAction } from "./rekognition/index.ts";
import { retainAction } from "./retain/index.ts";
import { deleteObjectsAction } from "./s3/index.ts";
import { setAction } from "./set/index.ts";

/** Each kind of action, under the name that a policy file gives it. */
export const ACTIONS = {
  delete: deleteAction,
  set: setAction,
  copy: copyAction,
  retain: retainAction,
  archive: archiveAction,
  deleteCollection: deleteCollectionAction,
  deleteFaces: deleteFacesAction,
  deleteObjects: deleteObjectsAction,
  call: callAction,
};

/** An action is only ever made by its own kind's schema, so the two fit. */
export const kindOf = ({ kind }: Pick<Action, "kind">): ActionKind<object> =>
  ACTIONS[kind as keyof typeof ACTIONS] as ActionKind<object>;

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
  return traits.role === "outside" ? traits.handler : undefined;
}
