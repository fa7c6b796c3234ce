import type * as z from "zod";
import { inWords } from "../../core/words.ts";
import type { Path } from "../types.ts";

type Issue = z.core.$ZodIssue;

export interface Fault {
  /** What `message` speaks of. */
  path: Path;
  /** The key below `path` whose line to show. */
  key?: string;
  message: string;
}

const MISSING = "is missing.";
const SUGGESTION = /Did you mean "(\w+)"\?$/;

/** Turns the validator's tree of issues into one fault for each mistake. */
export function faultsOf(issues: Issue[]): Fault[] {
  const faults = flatten(issues, []);
  // A mapping with a misspelt key also seems to lack that key, which is no news.
  const misspelt = new Set(faults.filter(({ key }) => key !== undefined).map(({ path }) => path.join()));
  const meant = new Set(faults.map(({ path, message }) => [...path, SUGGESTION.exec(message)?.[1]].join()));
  return faults.filter(
    ({ key, path, message }) =>
      key !== undefined || !(misspelt.has(path.join()) || (message === MISSING && meant.has(path.join()))),
  );
}

function flatten(issues: Issue[], parent: Path): Fault[] {
  return issues.flatMap((issue): Fault[] => {
    const path = [...parent, ...(issue.path as Path)];
    const expected = expectedTypes(issue);
    if (expected) return [{ path, message: wrongType(expected, issue.input) }];
    switch (issue.code) {
      case "invalid_union":
        // The forms of a value differ in type, so the one whose type fits is the one that was meant.
        return flatten(issue.errors.find((form) => !mismatch(form)) ?? [], path);
      case "invalid_key":
        return flatten(issue.issues, path);
      case "unrecognized_keys":
        return issue.message.split("\n").map((message, index) => ({ path, key: issue.keys[index], message }));
      default:
        return [{ path, message: issue.message }];
    }
  });
}

/** The types that would have done, where the issue is that the value has none of them. */
function expectedTypes(issue: Issue): string[] | undefined {
  if (issue.code === "invalid_type") return [issue.expected];
  if (issue.code !== "invalid_union") return undefined;
  const forms = issue.errors.map(mismatch);
  return forms.every((types) => types !== undefined) ? forms.flat() : undefined;
}

function mismatch([first]: Issue[]): string[] | undefined {
  return first?.path.length === 0 ? expectedTypes(first) : undefined;
}

const TYPE_NAMES: Record<string, string> = {
  string: "text",
  number: "a number",
  boolean: "true/false",
  array: "a list",
  object: "a mapping",
  record: "a mapping",
};

function wrongType(expected: string[], input: unknown): string {
  if (input === undefined) return MISSING;
  if (input === null) return "is empty.";
  const wanted = new Set(expected.map((type) => TYPE_NAMES[type] ?? type));
  return `must be ${inWords([...wanted], "or")}, not ${TYPE_NAMES[Array.isArray(input) ? "array" : typeof input]}.`;
}
