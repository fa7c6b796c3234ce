import { RetentionError } from "../../core/errors.ts";
import type { HandlerRow, Handlers } from "../../core/handlers.ts";
import { aboutGenerator, isGenerator } from "../../core/handlers.ts";
import { halves } from "../../core/lists.ts";
import type { Deletion } from "../../rule/resources/service.ts";
import { DELETE_DEADLINE_MS } from "../../sdk/settings.ts";

/** The handler was not reached, so no row is to blame, and the words are our own. */
export class Unreached extends RetentionError {}

/**
 * Answers for each row. A batch that throws is halved here, under one deadline and the same locks: were they released,
 * the application could protect a row that the handler had already dealt with.
 */
export async function deliver(
  handlers: Handlers | undefined,
  { handler, timeoutMs = DELETE_DEADLINE_MS }: { handler: string; timeoutMs?: number },
  rows: HandlerRow[],
): Promise<Deletion[]> {
  const late = new RetentionError(
    "transient",
    `Handler "${handler}" did not finish within ${timeoutMs / 1000} s. If it is only slow, lower the call's batchSize.`,
    "HandlerTimeout",
  );
  const threw = new RetentionError(
    "transient",
    `Handler "${handler}" failed. Its error is not shown, since it may quote a row.`,
    "HandlerFailed",
  );
  const controller = new AbortController();
  const { signal } = controller;
  // It listens before the handler can, so that one which merely gives up at the signal has not succeeded.
  const deadline = new Promise<Deletion>((resolve) => signal.addEventListener("abort", () => resolve(late)));
  const timer = setTimeout(() => controller.abort(late), timeoutMs);

  async function attempt(batch: HandlerRow[]): Promise<Deletion> {
    if (!handlers?.[handler]) return new RetentionError("permanent", `There is no handler "${handler}".`);
    try {
      // It gets copies, since it may change them and then throw.
      const returned = await handlers[handler](
        batch.map((row) => ({ ...row })),
        { signal },
      );
      // A wrapper can hide a generator until it is called.
      return isGenerator(returned) ? new RetentionError("permanent", aboutGenerator(handler)) : "deleted";
    } catch (error) {
      return error instanceof Unreached ? error : threw;
    }
  }

  const answers = new Map<HandlerRow, Deletion>();
  // Large halves come first, so that most rows are through if time runs out.
  const batches = [rows];
  for (const batch of batches) {
    const answer = signal.aborted ? late : await Promise.race([deadline, attempt(batch)]);
    if (answer === threw && batch.length > 1) batches.push(...halves(batch));
    else for (const row of batch) answers.set(row, answer);
  }
  clearTimeout(timer);
  return rows.map((row) => answers.get(row) ?? late);
}
