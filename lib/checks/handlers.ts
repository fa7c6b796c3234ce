import type { Problem } from "../core/errors.ts";
import type { Handlers } from "../core/handlers.ts";
import { hasHandler } from "../core/handlers.ts";
import { didYouMean } from "../core/words.ts";
import { handlerOf } from "../policy/action.ts";
import type { PolicyFile } from "../policy/types.ts";
import type { Rule } from "../rule/rule.ts";

/** Those that the rule's own actions call, and those of the resources in its family. */
export function missingHandlers(
  file: PolicyFile,
  { policy, steps }: Rule,
  handlers: Handlers = {},
): Problem[] {
  const callers = [
    { name: policy.notice?.handler, path: ["notice"] },
    ...steps.map(({ action, path = [] }) => ({
      name: action.if === false ? undefined : handlerOf(action),
      path,
    })),
  ];
  return callers.flatMap(({ name, path }): Problem[] => {
    if (name === undefined || hasHandler(handlers, name)) return [];
    const advice =
      didYouMean(name, Object.keys(handlers)) || " Give it with --handlers, or in the library's handlers.";
    const location = file.locate(["policies", policy.name, ...path]);
    return [
      {
        ...location,
        severity: "error",
        policy: policy.name,
        message: `there is no handler "${name}".${advice}`,
      },
    ];
  });
}
