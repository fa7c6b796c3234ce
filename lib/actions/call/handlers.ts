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
