import { InvokeCommand, LambdaClient } from "@aws-sdk/client-lambda";
import { asFailure } from "../../core/errors.ts";
import type { Handler, Handlers } from "../../core/handlers.ts";
import { callAws, notAnAnswer } from "../../sdk/errors.ts";
import { regionOf } from "../../sdk/settings.ts";
import { Unreached } from "./deliver.ts";

/** Fewer rows may fit. */
const TOO_LARGE = ["RequestTooLargeException", "RequestEntityTooLargeException"];

/** A handler for each function's ARN. */
export const lambdaHandlers = (arns: Record<string, string>): Handlers =>
  Object.fromEntries(Object.entries(arns).map(([name, arn]) => [name, invoker(name, arn)]));

function invoker(handler: string, arn: string): Handler {
  const client = new LambdaClient({ region: regionOf(arn), maxAttempts: 1 });
  return async (rows, { signal }) => {
    const command = new InvokeCommand({ FunctionName: arn, Payload: JSON.stringify({ handler, rows }) });
    const doing = `invoke handler "${handler}"`;
    const { FunctionError, ExecutedVersion, Payload } = await callAws(doing, () =>
      client.send(command, { abortSignal: signal }),
    ).catch((thrown: unknown) => {
      const { kind, message, code = "" } = asFailure(thrown);
      throw rows.length > 1 && TOO_LARGE.includes(code) ? thrown : new Unreached(kind, message, code);
    });
    if (FunctionError) throw new Error("The function failed.");
    if (ExecutedVersion || isJson(Payload?.transformToString() ?? "")) return;
    const { kind, message, code } = notAnAnswer(doing);
    throw new Unreached(kind, message, code);
  };
}

/** Lambda names the version that ran. An emulator may not, but passes on the function's JSON. */
function isJson(text: string): boolean {
  try {
    JSON.parse(text);
    return true;
  } catch (error) {
    if (error instanceof SyntaxError) return false;
    throw error;
  }
}
