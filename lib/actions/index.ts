import type * as z from "zod";
import { readerOf } from "../policy/parse.ts";
import type { fileSchemaOf } from "../policy/schema/file.ts";
import { archiveAction } from "./archive/index.ts";
import { callAction } from "./call/index.ts";
import { copyAction } from "./copy/index.ts";
import { deleteAction } from "./delete/index.ts";
import { handOffAction } from "./hand-off/index.ts";
import { deleteCollectionAction, deleteFacesAction } from "./rekognition/index.ts";
import { retainAction } from "./retain/index.ts";
import { rollupAction } from "./rollup/index.ts";
import { deleteObjectsAction } from "./s3/index.ts";
import { setAction } from "./set/index.ts";

/** Each kind of action, under the name that a policy file gives it. */
export const ACTIONS = {
  delete: deleteAction,
  set: setAction,
  copy: copyAction,
  rollup: rollupAction,
  retain: retainAction,
  archive: archiveAction,
  deleteCollection: deleteCollectionAction,
  deleteFaces: deleteFacesAction,
  deleteObjects: deleteObjectsAction,
  call: callAction,
  handOff: handOffAction,
};

export const { parsePolicyText, parsePolicyObject, loadPolicyFile, fileSchema } = readerOf(ACTIONS);

/** A policy file as an object. */
export type RetentionConfig = z.input<ReturnType<typeof fileSchemaOf<typeof ACTIONS>>>;
