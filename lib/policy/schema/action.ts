import * as z from "zod";
import { didYouMean, inWords, quote } from "../../core/words.ts";
import type { ActionKind, ActionKinds } from "../action.ts";
import { KIND } from "../action.ts";
import type { Action, StorePart } from "../types.ts";
import { expression, mapping, refuse } from "./fields.ts";
import type { WrittenRelation } from "./relation.ts";
import { relationKeys, relationOf } from "./relation.ts";
import { switchSetting } from "./settings.ts";

type Verbs<Kinds extends ActionKinds> = {
  [Kind in keyof Kinds]: z.ZodOptional<z.ZodType<object, z.input<Kinds[Kind]["schema"]>>>;
};

/** One item of a list of actions: a bare verb, or a verb with its details. */
export function actionSchemaOf<Kinds extends ActionKinds>(given: Kinds) {
  const kinds = given as unknown as Record<string, ActionKind<object>>;
  const names = Object.keys(kinds);
  const bare = names.filter((kind) => kinds[kind]?.bare);
  const verbs = Object.fromEntries(
    names.map((kind) => [kind, kinds[kind]?.schema.optional()]),
  ) as Verbs<Kinds>;
  const actionOf = (kind: string, details: Omit<Action, "kind">): Action => withKind(kinds, kind, details);

  const bareVerb = z
    .string()
    .meta({ enum: bare })
    .transform((verb, context): Action => {
      const kind = bare.find((each) => each.toLowerCase() === verb.trim().toLowerCase());
      if (kind) return actionOf(kind, { ...kinds[kind]?.bare, if: true });
      if (names.includes(verb)) return refuse(context, `needs its details, as in "${verb}: ...".`);
      return refuse(context, `${quote(verb)} is not an action.${didYouMean(verb, names)}`);
    }) as z.ZodType<Action, string> as z.ZodType<Action, "delete">;

  const verbWithDetails = mapping({ ...verbs, ...BESIDE }).transform((item, context): Action => {
    const {
      if: condition = true,
      related,
      join,
      through,
      where,
      ...written
    } = item as z.output<z.ZodObject<typeof BESIDE>>;
    const [[kind, own] = [], ...others] = Object.entries<WrittenRelation | undefined>(written);
    if (!kind || !own) return refuse(context, `needs one of ${inWords(names, "or")}.`);
    if (others.length > 0) {
      const several = inWords(Object.keys(written), "and");
      return refuse(context, `has ${several} in one item. Make each a list item of its own, in order.`);
    }
    // Some kinds take `related` among their details too.
    const { related: _related, join: _join, through: _through, ...details } = own;
    const [inside, beside] = [relationOf(own, context), relationOf({ related, join, through }, context)];
    if (inside && beside) return refuse(context, `is also given inside ${kind}.`, ["related"]);
    if (beside && !kinds[kind]?.takesRelated)
      return refuse(context, `does not go with ${kind}.`, ["related"]);
    const relation = inside ?? beside;
    if (where && !relation)
      return refuse(context, "needs related beside it. The policy's own rows are chosen by its where.", [
        "where",
      ]);
    return actionOf(kind, {
      ...details,
      if: condition,
      ...(relation && { related: { ...relation, ...(where && { where }) } }),
    });
  });

  return z.union([bareVerb, verbWithDetails]);
}

/** What may stand beside the verb. */
const BESIDE = {
  ...relationKeys,
  where: expression.optional().describe("With related: only the related rows that match."),
  if: switchSetting.optional().describe("Do this action only while this is true."),
};

const withKind = (kinds: ActionKinds, kind: string, details: Omit<Action, "kind">): Action => ({
  kind,
  ...details,
  ...{ [KIND]: kinds[kind] },
});

/** The action that deletes from a part of a store. */
export function sweeperOf(kinds: ActionKinds, part: StorePart): Action | undefined {
  const [action] = Object.entries(kinds as Record<string, ActionKind<object>>).flatMap(
    ([kind, { orphans }]) => {
      const details = orphans?.details(part);
      return details ? withKind(kinds, kind, { ...details, if: true }) : [];
    },
  );
  return action;
}
