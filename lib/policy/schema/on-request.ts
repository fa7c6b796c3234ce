import { traitsOf } from "../action.ts";
import type { Path, Policy } from "../types.ts";

type Unnamed = Omit<Policy, "name">;

const BY_REQUEST = "a request names the row. To hold some rows back, use keep.";
const NO_COPY = "an erasure must leave no copy.";

/** What `onRequest` rules out, and what only it allows. */
export function* requestRefusals(policy: Unnamed): Generator<{ path: Path; message: string }> {
  const { onRequest, actions } = policy;
  const retaining = [...actions.entries()].filter(([, action]) => traitsOf(action).role === "retain");
  for (const [index, action] of retaining) {
    const path = ["actions", index];
    if (!onRequest) yield { path, message: "is retain, which belongs in a policy with onRequest." };
    if (!action.related) yield { path, message: "needs related beside it, to name the rows that stay." };
    if (action.if !== true) yield { path: [...path, "if"], message: "does not go with retain." };
  }
  if (!onRequest && policy.identifiers)
    yield { path: ["identifiers"], message: "belongs in a policy with onRequest." };
  if (!onRequest) return;

  if (retaining.length === actions.length)
    yield { path: ["actions"], message: "only retain, so nothing would be erased. Add a delete or a set." };
  const misfits: [Path, unknown, string][] = [
    [["where"], policy.where ?? policy.whereRelated, BY_REQUEST],
    [["notice"], policy.notice, "the person has asked already."],
    [["expire"], Object.keys(policy.expire).length, BY_REQUEST],
    [["age"], policy.age, BY_REQUEST],
    [["groupBy"], policy.groupBy.length, BY_REQUEST],
    [["pace", "rowsPerRun"], policy.pace.rowsPerRun, "every run takes up all open requests."],
    [["guard"], policy.guard, "each request is an approval."],
    [["undo"], policy.undo, NO_COPY],
    ...actions.map((action, index): [Path, unknown, string] => [
      ["actions", index],
      traitsOf(action).role === "archive",
      NO_COPY,
    ]),
  ];
  for (const [path, isGiven, why] of misfits)
    if (isGiven) yield { path, message: `does not go with onRequest: ${why}` };
}
