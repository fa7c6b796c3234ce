import type { Fault } from "./schema/faults.ts";
import { UNCHECKED } from "./schema/variable.ts";
import type { Path } from "./types.ts";

/** Where `${NAME}` is read from. */
export interface Variables {
  values: Readonly<Record<string, string | undefined>>;
  /** For errors, such as "the environment". */
  source: string;
  /** The value is not known until deployment. */
  isToken?(value: string): boolean;
  /** Stands for every variable that `values` lacks. */
  fallback?: string;
}

export const environment = (): Variables => ({ values: process.env, source: "the environment" });

/** For an emergency stop, which needs only the policies' names, and must work in any shell. */
export const UNREAD: Variables = { values: {}, source: "", fallback: "unread", isToken: () => true };

const VARIABLE = /\$\{([A-Za-z_]\w*)\}/g;

/** A copy of `document` with the variables at `paths` filled in. */
export function fill(
  document: unknown,
  paths: Path[],
  variables: Variables,
): { filled: unknown; faults: Fault[] } {
  const filled: unknown = JSON.parse(JSON.stringify(document));
  const faults: Fault[] = [];
  for (const path of paths) {
    const holder = path.slice(0, -1).reduce((part, step) => Reflect.get(Object(part), step), filled);
    const key = String(path.at(-1));
    const text = String(Reflect.get(Object(holder), key));
    const message = faultIn(text, variables);
    if (message) faults.push({ path, message });
    const value = text.replace(
      VARIABLE,
      (_, name: string) => variables.values[name] ?? variables.fallback ?? "",
    );
    Reflect.set(Object(holder), key, variables.isToken?.(value) ? UNCHECKED + value : value);
  }
  return { filled, faults };
}

/** An empty value would widen a prefix, or name another bucket. */
function faultIn(text: string, { values, source, isToken, fallback }: Variables): string | undefined {
  if (text.replace(VARIABLE, "").includes("${"))
    return `must write a variable as \${NAME}, in letters, digits and "_", with no default.`;
  for (const [written, name = ""] of text.matchAll(VARIABLE)) {
    const value = Object.hasOwn(values, name) ? values[name] : fallback;
    if (value === undefined) return `needs ${written}, which is not set in ${source}.`;
    if (value.trim() === "") return `needs ${written}, which is empty in ${source}.`;
    if (value.includes("$") && !isToken?.(value)) return `needs ${written}, whose value must not hold a "$".`;
  }
  return undefined;
}
