import type { Keep, Path } from "../../policy/types.ts";
import { hasSubquery } from "../../policy/values/fragment.ts";
import { displayName, overlaps } from "../../postgres/catalog/catalog.ts";
import { deletes, restricts } from "../../rule/family/links.ts";
import { linksOf, pathOfDelete, type Rule, removesRows } from "../../rule/rule.ts";
import type { Warning } from "./warning.ts";

/** Where no lock can stop a row from being taken at the very moment that the application protects it. */
export function openRaces(rule: Rule): Warning[] {
  const { policy, table, keep, graph } = rule;
  const changed = [
    table,
    ...linksOf(rule)
      .filter((link) => !restricts(link))
      .map(({ child }) => child),
  ];
  const ofTables = graph.keeps.flatMap(({ source, ...keep }) =>
    source && changed.some((other) => overlaps(other, keep.table)) ? [{ ...keep, ...source }] : [],
  );
  const conditions: [Path, string | undefined][] = [
    [["where"], policy.where],
    ...policy.keep.map((each, index): [Path, string | undefined] => [["keep", index], conditionOf(each)]),
    ...ofTables.map(({ path, written }): [Path, string | undefined] => [path, conditionOf(written)]),
  ];
  const subqueries = conditions
    .filter(([, condition]) => condition && hasSubquery(condition))
    .map(([path]) => ({
      path,
      message:
        "the rows that this subquery reads are not locked, so a change to them during a batch can be missed. " +
        "If they protect rows, use keep with related, along a foreign key.",
    }));
  const rules = [
    ...keep.slice(0, policy.keep.length).map((each, index) => ({ table, rule: each, path: ["keep", index] })),
    ...ofTables,
  ];
  const keyless = rules.flatMap(({ table: kept, rule: each, path }) => {
    if (each.kind !== "related" || each.join.key?.enforced) return [];
    const message =
      `no foreign key joins "${displayName(each.join.table)}" and "${displayName(kept)}" on these columns, ` +
      "so a protection that is written during a batch can be missed. Add the key.";
    const alike = {
      subject: `${displayName(each.join.table)} and ${displayName(kept)} (${each.join.pairs.map(({ theirs }) => theirs).join(", ")})`,
      summary:
        "keep rules join tables with no foreign key, so a protection that is written during a batch can be missed. Add the keys",
    };
    return [{ path, alike, message }];
  });
  return [...subqueries, ...keyless];
}

/** `keep` binds only its own policy: these are the ways in which `rule` deletes what the others keep. */
export function overriddenKeeps(rule: Rule, others: Rule[]): Warning[] {
  const path = pathOfDelete(rule);
  return others.flatMap((other) => {
    const theirs = `rows of "${displayName(other.table)}" that policy "${other.policy.name}" keeps`;
    const alike = {
      subject: `${rule.policy.name} in ${displayName(other.table)} (kept by ${other.policy.name})`,
      summary:
        'deletes can take rows that another policy keeps. If they should not, put those keep rules under "tables"',
    };
    if (
      removesRows(rule) &&
      overlaps(rule.table, other.table) &&
      !other.policy.keep.every((keep) => repeats(rule, keep))
    ) {
      return [
        {
          path,
          alike,
          message: `this can delete ${theirs}. If it should not, repeat those keep rules here.`,
        },
      ];
    }
    const link = linksOf(rule).find((each) => deletes(each) && overlaps(each.child, other.table));
    const honours = (keep: Keep) =>
      shields(rule, other, keep) || (overlaps(rule.table, other.table) && repeats(rule, keep));
    if (!link || other.policy.keep.every(honours)) return [];
    const message = `through ${link.key?.name ?? "related"}, this can delete ${theirs}. If it should not, add a keep rule here, or under "tables".`;
    return [{ path, alike, message }];
  });
}

const conditionOf = (keep: Keep | undefined): string | undefined =>
  keep?.kind === "newest" ? undefined : keep?.where;

const repeats = ({ policy }: Rule, keep: Keep): boolean =>
  policy.keep.some((own) => JSON.stringify(own) === JSON.stringify(keep));

/** `rule` keeps each of its rows that has a row in the other's table which `keep` holds. */
function shields(rule: Rule, other: Rule, keep: Keep): boolean {
  return rule.keep.some((own, index) => {
    if (own.kind !== "related" || own.join.table !== other.table) return false;
    const condition = conditionOf(rule.policy.keep[index]);
    return condition === undefined || (keep.kind === "where" && keep.where === condition);
  });
}
