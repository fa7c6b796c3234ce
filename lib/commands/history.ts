import * as z from "zod";
import { refused } from "../core/errors.ts";
import type { HistoryReport, HistoryTotal } from "../core/history.ts";
import { groupBy } from "../core/lists.ts";
import type { Engine } from "../engine/engine.ts";
import { deletesRows } from "../policy/describe.ts";
import { toInterval } from "../policy/values/duration.ts";
import { DURATION, measure } from "../policy/values/setting.ts";
import { fullName, readCatalog } from "../postgres/catalog/catalog.ts";
import type { Database } from "../postgres/client/database.ts";
import { oidNamed } from "../rule/binder.ts";
import { selectPolicies } from "../run/select.ts";
import type { HistoryFilter } from "../state/history.ts";
import { readHistory } from "../state/history.ts";
import { hasTable, schemaExists } from "../state/migrate.ts";

export const HISTORY_REQUEST = {
  since: z.string("a period, such as 1 year").optional(),
  by: z.enum(["day", "month"], "day or month").optional(),
};

/** What every policy has ever done, also one that has left the file. It writes nothing. */
export async function history(
  database: Database,
  engine: () => Engine,
  { since, by = "day", policies }: Partial<HistoryFilter>,
): Promise<HistoryReport> {
  const filter = {
    by,
    policies,
    since: since === undefined ? undefined : toInterval(measure(DURATION, since)),
  };
  return database.transaction(
    async (tx) => {
      if (!(await schemaExists(tx))) return { totals: [], events: [] };
      if (!(await hasTable(tx, "daily_totals")))
        throw refused(
          'The history begins with the upgrade of the retention schema. Run "pg-retention migrate", or any run.',
        );

      const [[totals, events], catalog] = await Promise.all([readHistory(tx, filter), readCatalog(tx)]);
      const unknown =
        policies?.filter((name) => ![...totals, ...events].some(({ policy }) => policy === name)) ?? [];
      if (unknown.length > 0) selectPolicies(engine().file, { policies: unknown });

      const named = totals.map(({ table, ...total }) => {
        const policy =
          table === null ? engine().file.policies.find(({ name }) => name === total.policy) : undefined;
        const written = table ?? policy?.table ?? "(its own table)";
        const found = catalog.names.find(({ oid }) => oid === oidNamed(catalog, written));
        const isChange = policy && !deletesRows(policy);
        return {
          ...total,
          table: found ? fullName(found) : written,
          ...(isChange && { deleted: 0, changed: total.deleted + total.changed }),
        };
      });
      const alike = groupBy(named, ({ period, policy, table }) => JSON.stringify([period, policy, table]));
      return { totals: [...alike.values()].map((same) => same.reduce(addedUp)), events };
    },
    { readOnly: true },
  );
}

const addedUp = (a: HistoryTotal, b: HistoryTotal): HistoryTotal => ({
  ...a,
  deleted: a.deleted + b.deleted,
  changed: a.changed + b.changed,
});
