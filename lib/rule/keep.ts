import { sql } from "drizzle-orm";
import { joinedNames } from "../policy/schema/relation.ts";
import type { Keep } from "../policy/types.ts";
import { namesIn } from "../policy/values/fragment.ts";
import type { Table } from "../postgres/catalog/catalog.ts";
import { overlaps, overlapsOid } from "../postgres/catalog/catalog.ts";
import { keyOf } from "../postgres/rows.ts";
import { aliased, all, any, fragment } from "../postgres/sql.ts";
import { BindError, type Binder, compiles, findTable, oidNamed, requireVisible } from "./binder.ts";
import { refuseLookalikes } from "./erasure/decided.ts";
import type { Reference } from "./family/lookalikes.ts";
import { isUnrelated, referencesTo } from "./family/lookalikes.ts";
import { bindJoin, joinOf } from "./join.ts";
import type { KeepRule } from "./rule.ts";

export async function bindKeep(binder: Binder, keep: Keep): Promise<KeepRule> {
  const own = aliased(binder.table);
  if (keep.kind === "newest") return keep;
  if (keep.kind === "referenced") return bindReferenced(binder, keep.except);
  if (keep.kind === "where") {
    await compiles(binder, own, fragment(keep.where));
    return { kind: "where", condition: fragment(keep.where) };
  }
  const join = await bindJoin(binder, keep.related);
  const matches = all([join.on, keep.where ? fragment(keep.where) : undefined]);
  requireVisible(join.table);
  const condition = sql`exists (select from ${join.from} where ${matches})`;
  if (keep.where) {
    const isNamesake = join.table.oid !== binder.table.oid && join.table.name === binder.table.name;
    if (isNamesake && namesIn(keep.where).includes(join.table.name)) {
      throw new BindError(
        `"${join.table.name}" could mean either table here. Use the related table's bare column names.`,
      );
    }
    await compiles(binder, own, condition);
    // A bare name that the related table lacks would silently read the policy's own row. Beside a twin of
    // that row it is ambiguous instead.
    const fault = `a bare name here must be a column of "${join.table.name}"`;
    await compiles(binder, sql`${own}, ${aliased(binder.table, "_twin")}`, condition, fault);
  }
  return { kind: "related", condition, joins: [join] };
}

/** The keys are read with the rule, and a batch that meets a new one has the rule read again. */
async function bindReferenced(binder: Binder, except: string[]): Promise<KeepRule> {
  const { tx, catalog, graph, table: own, policy } = binder;
  const dependants: Table[] = [];
  for (const each of except) dependants.push(await findTable(catalog, each));
  const references = (await referencesTo(tx, catalog, graph, own)).filter(
    ({ table }) => !dependants.some((each) => overlaps(each, table)),
  );

  const isKeptBy = ({ table, pairs }: Reference): boolean =>
    policy.keep.some(
      (each) =>
        each.kind === "related" &&
        overlapsOid(table, oidNamed(catalog, each.related.table) ?? "") &&
        joinedNames(each.related, "theirs").includes(pairs.at(-1)?.theirs ?? ""),
    );
  refuseLookalikes(
    references
      .filter((each) => !each.key && !isUnrelated(graph, each) && !isKeptBy(each))
      .map((each) => ({ ...each, parent: own })),
    "keep: referenced would not see those references",
  );

  const joins = references.flatMap(({ table, pairs, key }) =>
    key
      ? joinOf(own, requireVisible(table), pairs, {
          key,
          filter: key.declared?.where ? fragment(key.declared.where) : undefined,
        })
      : [],
  );
  const tests = joins.map(({ table, alias, from, on }) => {
    const isOther =
      own.key.length > 0 && overlaps(table, own) ? sql`${keyOf(own, alias)} <> ${keyOf(own)}` : undefined;
    return sql`exists (select from ${from} where ${all([on, isOther])})`;
  });
  return { kind: "related", condition: any(tests), free: all(tests.map((test) => sql`not ${test}`)), joins };
}
