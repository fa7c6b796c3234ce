import type { Keep, Path, Warning } from "../policy/types.ts";
import { hasSubquery, sqlIn } from "../policy/values/fragment.ts";
import { displayName, overlaps } from "../postgres/catalog/catalog.ts";
import { restricts } from "../rule/family/links.ts";
import { linksOf, protections, type Rule, withStops } from "../rule/rule.ts";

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
  const conditions: [Path, unknown][] = [
    [["where"], [{ where: policy.where }, policy.whereRelated]],
    [["age"], policy.age],
    ...policy.keep.map((each, index): [Path, unknown] => [["keep", index], conditionOf(each)]),
    ...ofTables.map(({ path, written }): [Path, unknown] => [path, conditionOf(written)]),
  ];
  const subqueries = conditions
    .filter(([, part]) => sqlIn(part).some(hasSubquery))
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
  const joins = [
    ...rule.reads.flatMap(withStops).map((join) => ({ join, path: [] })),
    ...rules.flatMap(({ rule: each, path }) => protections([each]).map((join) => ({ join, path }))),
  ];
  const keyless = joins.flatMap(({ join, path }) => {
    if (join.key?.enforced || (join.isUpward && join.key)) return [];
    const kept = join.through?.last.own ?? join.own;
    const message =
      `no foreign key joins "${displayName(join.table)}" and "${displayName(kept)}" on these columns, ` +
      "so a protection that is written during a batch can be missed. Add the key if you can.";
    const alike = {
      subject: `${displayName(join.table)} and ${displayName(kept)} (${join.pairs.map(({ theirs }) => theirs).join(", ")})`,
      summary:
        "keep rules join tables with no foreign key, so a protection that is written during a batch can be missed. Add the keys",
    };
    return [{ path, alike, message }];
  });
  return [...subqueries, ...keyless];
}

const conditionOf = (keep: Keep | undefined): Keep | undefined =>
  keep?.kind === "newest" ? undefined : keep;
