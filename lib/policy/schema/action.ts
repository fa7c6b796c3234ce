import * as z from "zod";
import { ACTIONS, kindOf } from "../../actions/index.ts";
import { didYouMean, inWords, quote } from "../../core/words.ts";
import type { Action } from "../types.ts";
import { expression, mapping, refuse } from "./fields.ts";
import { relationKeys, relationOf, type WrittenRelation } from "./relation.ts";
import { switchSetting } from "./settings.ts";

type Kinds = typeof ACTIONS;
type Verbs = { [Kind in keyof Kinds]: z.ZodOptional<z.ZodType<object, z.input<Kinds[Kind]["schema"]>>> };

const KINDS = Object.keys(ACTIONS);
const VERBS = Object.fromEntries(KINDS.map((kind) => [kind, kindOf({ kind }).schema.optional()])) as Verbs;
const BARE = KINDS.filter((kind) => kindOf({ kind }).bare);

const bareVerb = z
  .string()
  .meta({ enum: BARE })
  .transform((verb, context): Action => {
    const kind = BARE.find((each) => each.toLowerCase() === verb.trim().toLowerCase());
    if (kind) return { kind, ...kindOf({ kind }).bare, if: true };
    if (KINDS.includes(verb)) return refuse(context, `needs its details, as in "${verb}: ...".`);
    return refuse(context, `${quote(verb)} is not an action.${didYouMean(verb, KINDS)}`);
  }) as z.ZodType<Action, string> as z.ZodType<Action, "delete">;

const verbWithDetails = mapping({
  ...VERBS,
  ...relationKeys,
  where: expression.optional().describe("With related: only the related rows that match."),
  if: switchSetting.optional().describe("Do this action only while this is true."),
}).transform(({ if: condition = true, related, join, where, ...verbs }, context): Action => {
  const [[kind, written] = [], ...others] = Object.entries<WrittenRelation | undefined>(verbs);
  if (!kind || !written) return refuse(context, `needs one of ${inWords(KINDS, "or")}.`);
  if (others.length > 0) {
    const names = inWords(Object.keys(verbs), "and");
    return refuse(context, `has ${names} in one item. Make each a list item of its own, in order.`);
  }

  // Some kinds take `related` among their details too.
  const { related: _related, join: _join, ...details } = written;
  const [inside, beside] = [relationOf(written, context), relationOf({ related, join }, context)];
  if (inside && beside) return refuse(context, `is also given inside ${kind}.`, ["related"]);
  if (beside && !kindOf({ kind }).takesRelated)
    return refuse(context, `does not go with ${kind}.`, ["related"]);
  const relation = inside ?? beside;
  if (where && !relation)
    return refuse(context, "needs related beside it. The policy's own rows are chosen by its where.", [
      "where",
    ]);
  return {
    kind,
    ...details,
    if: condition,
    ...(relation && { related: { ...relation, ...(where && { where }) } }),
  };
});

export const action = z.union([bareVerb, verbWithDetails]);
