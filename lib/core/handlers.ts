import { refused } from "./errors.ts";

/** A row's key columns and the action's `columns`, each as PostgreSQL's text. */
export type HandlerRow = Record<string, string | null>;

/** Deletes what the rows stand for, and may get any of them again. They are locked until it settles or `signal` aborts. */
export type Handler = (rows: HandlerRow[], context: { signal: AbortSignal }) => unknown;

export type Handlers = Readonly<Record<string, Handler>>;

/** Not one that every object inherits, such as `toString`, which would "succeed". */
export const hasHandler = (handlers: object | undefined, name: string): boolean =>
  handlers !== undefined && Object.hasOwn(handlers, name);

export const areHandlers = (value: unknown): value is Handlers =>
  typeof value === "object" &&
  value !== null &&
  !Array.isArray(value) &&
  Object.values(value).every((each) => typeof each === "function");

/** True of a generator function, and of what one returns. Calling it runs none of its code. */
export const isGenerator = (value: unknown): boolean =>
  /^\[object (Async)?Generator/.test(Object.prototype.toString.call(value));

export const aboutGenerator = (name: string): string =>
  `Handler "${name}" is a generator, so calling it runs none of its code. Write it as a plain or an async function.`;

export function refuseGenerators(handlers: Handlers = {}): void {
  const [name] = Object.entries(handlers).find(([, handler]) => isGenerator(handler)) ?? [];
  if (name !== undefined) throw refused(aboutGenerator(name));
}
