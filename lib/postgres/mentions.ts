import { type SQL, sql } from "drizzle-orm";
import { isExternal } from "../policy/actions.ts";
import type { Action, Policy, PolicyFile } from "../policy/types.ts";
import { type Binder, findColumn, findTable, Misfit, probe } from "./binder.ts";
import type { Table } from "./catalog.ts";
import { seedOf } from "./rows.ts";
import { isExternalStep, type Mention, type Rule } from "./rule.ts";
import { survivorsQuery } from "./shared.ts";
import { all, column } from "./sql.ts";
import { bindMentions, storesOf } from "./steps/external.ts";
import type { Warning } from "./warnings/warning.ts";

/** Every mention in the file of a store from which the rule deletes. Each is known to compile. */
export async function readMentions(
  binder: Binder,
  file: PolicyFile,
  rule: Rule,
): Promise<Pick<Rule, "mentions" | "warnings">> {
  const steps = rule.steps.filter(isExternalStep);
  const isWanted = (store: string): boolean => steps.some((step) => step.store === store);
  const mentions: Mention[] = [];
  const warnings: Warning[] = [];

  async function add(by: Binder, mention: Mention): Promise<void> {
    if (!isWanted(mention.store) || mentions.some((known) => covers(known, mention))) return;
    await probe(
      by,
      survivorsQuery({ rule, now: "", groups: [], steps: rule.steps }, mention, seedOf([]), []),
    );
    mentions.push(mention);
  }
  for (const mention of steps.flatMap((step) => step.mentions)) {
    await binder.part(["actions"], () => add(binder, mention));
  }

  for (const other of file.policies.filter(({ name }) => name !== rule.policy.name)) {
    for (const [index, action] of other.actions.entries()) {
      if (!isExternal(action) || !storesOf(action).some(isWanted)) continue;
      try {
        const theirs = await binderFor(binder, other);
        const stamped = stampedBy(theirs.table, other.actions.slice(index));
        for (const mention of await bindMentions(theirs, action))
          await add(theirs, { ...mention, other: { stamped } });
      } catch (error) {
        if (!(error instanceof Misfit)) throw error;
        const message = `what the rows of policy "${other.name}" name cannot be read, so it is not spared: ${error.message}`;
        warnings.push({ path: ["actions"], message });
      }
    }
  }
  return { mentions, warnings };
}

async function binderFor(binder: Binder, policy: Policy): Promise<Binder> {
  return {
    ...binder,
    table: await findTable(binder.catalog, policy.table),
    denied(object) {
      throw new Misfit(`this role may not read ${object}.`);
    },
  };
}

const holderOf = ({ join, table }: Mention): Table => join?.table ?? table;

/** The rule's own view of a column wins over another policy's, which would see its going rows as survivors. */
const covers = (known: Mention, next: Mention): boolean =>
  !known.other &&
  next.other !== undefined &&
  known.store === next.store &&
  holderOf(known) === holderOf(next) &&
  known.written === next.written &&
  known.folders === next.folders;

/** The row bears the `now()` stamps by which these actions finish it. */
function stampedBy(table: Table, actions: Action[]): SQL {
  const stamps = actions.flatMap((action) =>
    action.kind === "set" && !action.related
      ? Object.keys(action.values).filter((name) => action.values[name]?.kind === "now")
      : [],
  );
  if (stamps.length === 0) return sql`false`;
  return all(stamps.map((name) => sql`${column(table.name, findColumn(table, name).name)} is not null`));
}
