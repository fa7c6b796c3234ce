import type * as z from "zod";
import { PolicyError, type Problem } from "../core/errors.ts";
import { formatNumber, quote } from "../core/words.ts";
import type { ActionKinds } from "./action.ts";
import { LIMITS } from "./limits.ts";
import { readPolicyText, refusal } from "./load.ts";
import { withExemptions } from "./notes.ts";
import { type Fault, faultsOf } from "./schema/faults.ts";
import type { FileSchema } from "./schema/file.ts";
import { fileSchemaOf, IGNORED_KEYS } from "./schema/file.ts";
import { UNFILLED } from "./schema/variable.ts";
import type { Path, PolicyFile } from "./types.ts";
import { environment, fill, type Variables } from "./variables.ts";
import { readYaml } from "./yaml.ts";

type Locate = PolicyFile["locate"];

export interface PolicyReader {
  loadPolicyFile(file: string, variables?: Variables): PolicyFile;
  parsePolicyText(text: string, file?: string, variables?: Variables): PolicyFile;
  parsePolicyObject(object: unknown, variables?: Variables): PolicyFile;
  fileSchema: FileSchema;
}

/** Reads policy files whose actions are of these kinds. */
export function readerOf(kinds: ActionKinds): PolicyReader {
  const fileSchema = fileSchemaOf(kinds);
  function parsePolicyText(text: string, file?: string, variables = environment()): PolicyFile {
    const { value, problems, lineOf } = readYaml(text.replace(/\r\n?/g, "\n"), file);
    return validate(fileSchema, value, (path) => ({ file, line: lineOf(path) }), problems, variables);
  }
  return {
    fileSchema,
    parsePolicyText,
    parsePolicyObject: (object, variables = environment()) =>
      validate(fileSchema, object, () => ({}), [], variables),
    loadPolicyFile: (file, variables) => parsePolicyText(readPolicyText(file), file, variables),
  };
}

function validate(
  schema: FileSchema,
  input: unknown,
  locate: Locate,
  known: Problem[],
  variables: Variables,
): PolicyFile {
  const kept = isMapping(input)
    ? Object.fromEntries(Object.entries(input).filter(([key]) => !IGNORED_KEYS.test(key)))
    : input;
  // The copy is what is validated, so that the copy is sure to mean the same.
  const written = toJson(kept, [], locate, { values: 0, characters: 0 });
  if (isMapping(written) && Object.keys(written.policies ?? {}).length > LIMITS.policies) {
    throw refusal(locate(["policies"]), `the file has more than ${formatNumber(LIMITS.policies)} policies.`);
  }

  const { data, document, faults } = read(schema, written, variables);
  if (data && known.length === 0) return withExemptions({ ...data, document, written, locate });
  const found = faults.map((fault) => problemOf(fault, locate));
  const problems = [...known, ...found].sort((a, b) => (a.line ?? 0) - (b.line ?? 0));
  const more = problems.splice(LIMITS.problems).length;
  if (more > 0) problems.push({ severity: "error", message: `and ${formatNumber(more)} more problems.` });
  throw new PolicyError(problems);
}

interface Reading {
  data?: z.output<FileSchema>;
  document: unknown;
  faults: Fault[];
}

/** Only the schema knows which keys take variables, so it is asked first. */
function read(schema: FileSchema, document: unknown, variables: Variables): Reading {
  const { data, error } = schema.safeParse(document, { reportInput: true });
  const faults = faultsOf(error?.issues ?? []);
  const paths = faults.filter(({ message }) => message === UNFILLED).map(({ path }) => path);
  if (paths.length === 0) return { data, document, faults };
  const { filled, faults: unfilled } = fill(document, paths, variables);
  if (unfilled.length === 0) return read(schema, filled, variables);
  return { document, faults: [...faults.filter(({ message }) => message !== UNFILLED), ...unfilled] };
}

const isMapping = (value: unknown): value is Record<string, unknown> =>
  Object.prototype.toString.call(value) === "[object Object]";

/** Unlike JSON.stringify, this drops nothing but `undefined`: a rule that vanished would widen its policy. */
function toJson(
  value: unknown,
  path: Path,
  locate: Locate,
  seen: { values: number; characters: number },
): unknown {
  const refuse = (fault: string) => new PolicyError([problemOf({ path, message: fault }, locate)]);
  if (path.length > LIMITS.depth) throw refuse(`is nested more than ${LIMITS.depth} levels deep.`);
  if (++seen.values > LIMITS.values)
    throw refuse(`makes more than ${formatNumber(LIMITS.values)} values, counting what aliases repeat.`);
  if (typeof value === "string") seen.characters += value.length;
  if (seen.characters > LIMITS.bytes) {
    throw refuse(
      `is past the limit of ${formatNumber(LIMITS.bytes)} characters, counting what aliases repeat.`,
    );
  }

  if (value === undefined || value === null) return path.length > 0 ? value : null;
  if (typeof value === "bigint") return String(value);
  if (typeof value === "string" || typeof value === "boolean" || Number.isFinite(value)) return value;
  if (Array.isArray(value)) return value.map((item, index) => toJson(item, [...path, index], locate, seen));
  if (!isMapping(value)) throw refuse("is not a value that JSON can hold.");
  if (Object.hasOwn(value, "__proto__")) throw refuse('cannot have the key "__proto__".');
  return Object.fromEntries(
    Object.entries(value)
      .filter(([, part]) => part !== undefined)
      .map(([key, part]) => [key, toJson(part, [...path, key], locate, seen)]),
  );
}

function problemOf({ path, key, message }: Fault, locate: Locate): Problem {
  const location = locate(key === undefined ? path : [...path, key]);
  const [section, name, ...inside] = path;
  if (section !== "policies" || name === undefined) {
    return { severity: "error", ...location, message: `${label(path) || "the file"} ${message}` };
  }
  const subject = label(inside) || "the policy";
  return { severity: "error", ...location, policy: plain(String(name)), message: `${subject} ${message}` };
}

/** `actions[0].set.deleted_at` */
function label(path: Path): string {
  const steps = path.map((step) => (typeof step === "number" ? `[${step}]` : `.${plain(step)}`));
  return steps.join("").replace(/^\./, "");
}

const plain = (key: string): string => (/^[\w.-]{1,63}$/.test(key) ? key : quote(key));
