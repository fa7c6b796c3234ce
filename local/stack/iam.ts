import type { Permission } from "../aws/service.ts";

type Patterns = string | string[];

export interface Statement {
  Effect: "Allow" | "Deny";
  Action: Patterns;
  Resource: Patterns;
  Condition?: Record<string, Record<string, Patterns>>;
}

/** IAM's verdict, for the part of its language that the construct writes. */
export function isAllowed(statements: Statement[], permission: Permission): boolean {
  const effects = statements
    .filter((statement) => applies(statement, permission))
    .map(({ Effect }) => Effect);
  return effects.includes("Allow") && !effects.includes("Deny");
}

function applies({ Action, Resource, Condition = {} }: Statement, asked: Permission): boolean {
  if (!matches(Action, asked.action) || !matches(Resource, asked.resource)) return false;
  return Object.entries(Condition).every(([operator, keys]) => {
    if (operator !== "StringLike") throw new Error(`The local stack cannot judge a ${operator} condition.`);
    return Object.entries(keys).every(([key, patterns]) => matches(patterns, asked.context?.[key]));
  });
}

function matches(patterns: Patterns, text: string | undefined): boolean {
  return text !== undefined && [patterns].flat().some((pattern) => toRegExp(pattern).test(text));
}

function toRegExp(pattern: string): RegExp {
  const escaped = pattern.replace(/[.+^${}()|[\]\\]/g, "\\$&");
  return new RegExp(`^${escaped.replaceAll("*", ".*").replaceAll("?", ".")}$`, "s");
}
