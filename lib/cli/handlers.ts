import { pathToFileURL } from "node:url";
import { areHandlers, type Handlers } from "../actions/call/handlers.ts";
import { isObject, refused } from "../core/errors.ts";

/** The module has seen no row yet, so its error may be shown. */
export async function loadHandlers(file: string): Promise<Handlers> {
  const loaded: { default?: unknown } = await import(pathToFileURL(file).href).catch((error: unknown) => {
    const [cause] = String(isObject(error) ? error.message : error).split(/\n| imported from /);
    throw refused(`The handlers in ${file} cannot be loaded: ${cause}`);
  });
  if (areHandlers(loaded.default)) return loaded.default;
  throw refused(`The default export of ${file} must be an object of functions, such as { search(rows) {} }.`);
}
