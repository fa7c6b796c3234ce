import { pathToFileURL } from "node:url";
import { isObject, refused } from "../core/errors.ts";
import type { Handlers } from "../core/handlers.ts";
import { areHandlers, refuseGenerators } from "../core/handlers.ts";
import type { Output } from "./output.ts";
import { problemView } from "./views/problems.ts";

/** The module has seen no row yet, so its error may be shown. */
export async function loadHandlers(file: string): Promise<Handlers> {
  const loaded: { default?: unknown } = await import(pathToFileURL(file).href).catch((error: unknown) => {
    const [cause] = String(isObject(error) ? error.message : error).split(/\n| imported from /);
    throw refused(`The handlers in ${file} cannot be loaded: ${cause}`);
  });
  if (!areHandlers(loaded.default))
    throw refused(
      `The default export of ${file} must be an object of functions, such as { search(rows) {} }.`,
    );
  refuseGenerators(loaded.default);
  return loaded.default;
}

/** In place of Node's own report of an error that nothing awaited, which prints the error and all its properties. */
export function reportUncaught(output: Output): void {
  const message =
    "An error was thrown that nothing awaited, so the command has stopped. It is not shown, since it may quote a row. " +
    "Have each handler await all that it starts.";
  output.warn(problemView({ severity: "error", message }));
  output.answer({ ok: false, error: { kind: "permanent", message, code: "HandlerFailed" } }, []);
}
