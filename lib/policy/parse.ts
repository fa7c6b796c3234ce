import { type Location, PolicyError, type Problem } from "../core/errors.ts";
import { formatNumber, quote } from "../core/words.ts";
import { LIMITS } from "./limits.ts";
import { type Fault, faultsOf } from "./schema/faults.ts";
import { fileSchema, IGNORED_KEYS } from "./schema/file.ts";
import type { Path, PolicyFile } from "./types.ts";
import { readYaml } from "./yaml.ts";

type Locate = PolicyFile["locate"];

export function parsePolicyText(text: string, file?: string): PolicyFile {
  const { value, problems, lineOf } = readYaml(text.replace(/\r\n?/g, "\n"), file);
  return validate(value, (path) => ({ file, line: lineOf(path) }), problems);
}

export function parsePolicyObject(object: unknown): PolicyFile {
  return validate(object, () => ({}), []);
}

export function refusal(location: Location, message: string): PolicyError {
  return new PolicyError([{ severity: "error", ...location, message }]);
}

function validate(input: unknown, locate: Locate, known: Problem[]): PolicyFile {
  const kept = isMapping(input)
    ? Object.fromEntries(Object.entries(input).filter(([key]) => !IGNORED_KEYS.test(key)))
    : input;
  // The copy is what is validated, so that the copy is sure to mean the same.
  const document = toJson(kept, [], locate, { values: 0, characters: 0 });
  if (isMapping(document) && Object.keys(document.policies ?? {}).length > LIMITS.policies) {
    throw refusal(locate(["policies"]), `the file has more than ${formatNumber(LIMITS.policies)} policies.`);
  }

  const result = fileSchema.safeParse(document, { reportInput: true });
  if (result.success && known.length === 0) return { ...result.data, document, locate };
  const found = faultsOf(result.error?.issues ?? []).map((fault) => problemOf(fault, locate));
  const problems = [...known, ...found].sort((a, b) => (a.line ?? 0) - (b.line ?? 0));
  const more = problems.splice(LIMITS.problems).length;
  if (more > 0) problems.push({ severity: "error", message: `and ${formatNumber(more)} more problems.` });
  throw new PolicyError(problems);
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
