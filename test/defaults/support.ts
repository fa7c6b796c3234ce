import { check, erase, run } from "../../lib/index.ts";
import { oldItems, setup } from "../support/engine.ts";

export const expiring = (table, rest = {}) => ({ ...oldItems, table, ...rest });

export const erasing = (table, ...actions) => ({ table, onRequest: true, actions });

export const objectsAt = (key) => ({ deleteObjects: { bucket: "files", key } });

export const trigger = (when, table, body, name = "meddle") => `
  create function ${name}() returns trigger language plpgsql as $$ begin ${body} end $$;
  create trigger ${name} ${when} on ${table} for each row execute function ${name}();`;

/** A database with `schema` in it, and the library aimed at it with a whole file. */
export async function project(schema: string) {
  const db = await setup(schema);
  const options = (policies, { top = {}, ...rest } = {}) => ({
    config: { ...top, policies },
    database: db.sql,
    ...rest,
  });
  return {
    ...db,
    options,
    async runFile(policies, rest = {}) {
      const { error, runId, policies: reports } = await run(options(policies, rest));
      if (error) throw error;
      return { runId, ...Object.fromEntries(reports.map((report) => [report.name, report])) };
    },
    /** All that `check` refuses, with the lines to paste. */
    async refusals(policies, top = {}) {
      const { problems } = await check(options(policies, { top }));
      return problems
        .filter(({ severity }) => severity === "error")
        .map(({ message, remedy = "" }) => `${message}\n${remedy}`)
        .join("\n");
    },
    eraseKey: async (policies, key, top = {}) =>
      (await erase(options(policies, { top, keys: [key] }))).receipts[0],
  };
}
