import { Token } from "aws-cdk-lib";
import { loadPolicyFile } from "../policy/load.ts";
import { parsePolicyObject } from "../policy/parse.ts";
import type { PolicyFile } from "../policy/types.ts";
import type { RetentionProps } from "./props.ts";

/** The environment is not read, so that what is deployed does not depend on who synthesised it. */
export function readPolicies({
  policies,
  variables: values = {},
}: Pick<RetentionProps, "policies" | "variables">): PolicyFile {
  const variables = { values, source: "the construct's variables", isToken: Token.isUnresolved };
  return typeof policies === "string"
    ? loadPolicyFile(policies, variables)
    : parsePolicyObject(policies, variables);
}
