import { Token } from "aws-cdk-lib";
import { loadPolicyFile, parsePolicyObject } from "../actions/index.ts";
import { PolicyError, type Problem } from "../core/errors.ts";
import { kindOf } from "../policy/action.ts";
import type { PolicyFile } from "../policy/types.ts";
import type { RetentionProps } from "./props.ts";

/** The environment is not read, so that what is deployed does not depend on who synthesised it. */
export function readPolicies({
  policies,
  variables: values = {},
}: Pick<RetentionProps, "policies" | "variables">): PolicyFile {
  const variables = { values, source: "the construct's variables", isToken: Token.isUnresolved };
  const file =
    typeof policies === "string"
      ? loadPolicyFile(policies, variables)
      : parsePolicyObject(policies, variables);
  const problems = file.policies.flatMap(({ name, actions }) =>
    actions.flatMap((action, index): Problem[] => {
      const message = kindOf(action).undeployable?.(action);
      const place = file.locate(["policies", name, "actions", index]);
      return message ? [{ ...place, severity: "error", policy: name, message }] : [];
    }),
  );
  if (problems.length > 0) throw new PolicyError(problems);
  return file;
}
