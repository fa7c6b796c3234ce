import type { Action } from "../../policy/types.ts";
import type { Bind } from "../../rule/binder.ts";
import { bindOutside } from "../../rule/resources/columns.ts";
import { valuesIn } from "../../rule/resources/records.ts";
import { deliver } from "./deliver.ts";
import type { CallDetails } from "./index.ts";

export const bind: Bind<Action & CallDetails> = (binder, action, earlier) =>
  bindOutside(binder, action, earlier, {
    noun: `${action.handler} records`,
    itemsPerCall: action.batchSize,
    rowsPerJob: action.batchSize,
    remove: ({ handlers }, _, items) =>
      deliver(
        handlers,
        action,
        items.map(({ key }) => valuesIn(key)),
      ),
  });
