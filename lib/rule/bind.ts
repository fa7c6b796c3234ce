import { sql } from "drizzle-orm";
import type { Problem } from "../core/errors.ts";
import { lookupsOf } from "../policy/lookups.ts";
import type { Action, Path, Policy, PolicyFile } from "../policy/types.ts";
import { isLookup } from "../policy/values/setting.ts";
import { type Catalog, type Column, displayName, overlaps, type Table } from "../postgres/catalog/catalog.ts";
import type { Transaction } from "../postgres/client/database.ts";
import { aliased, all, column, fragment } from "../postgres/sql.ts";
import {
  BindError,
  type Binder,
  bindAction,
  compiles,
  FOREIGN_ROWS,
  findColumn,
  findTable,
  requireAttached,
  requireVisible,
} from "./binder.ts";
import { requireDecided, requireLookalikesDecided } from "./erasure/decided.ts";
import { bindPeople } from "./erasure/person.ts";
import { emptyGraph, type Graph, keepsOn } from "./family/graph.ts";
import { deletes } from "./family/links.ts";
import { bindTables } from "./family/tables.ts";
import { bindJoin } from "./join.ts";
import { bindKeep } from "./keep.ts";
import { groupsAsTable } from "./lookups.ts";
import { methodOf } from "./method.ts";
import { refuseReadingFamily, withResources } from "./order.ts";
import { readResourceColumns } from "./resources/declared.ts";
import { bindOrphans } from "./resources/orphans.ts";
import { recordOf } from "./resources/records.ts";
import { hasNotice } from "./row-marks.ts";
import {
  decidingJoins,
  isDatabaseStep,
  linksOf,
  pathOfDelete,
  type Rule,
  type Step,
  wholeRule,
} from "./rule.ts";
import { bindTiming, defaultsToNow, partitioningOf } from "./timing.ts";
import { requireZone } from "./zoneless.ts";

/**
 * Resolves a policy against the catalog, and finds every error at once. There is a rule only where there is
 * no error; whether the role may do all that it says is for `missingPrivileges` to tell. A rule with
 * `onRequest` matches only the rows with these `keys`.
 */
export async function bindPolicy(
  tx: Transaction,
  catalog: Catalog,
  file: PolicyFile,
  policy: Policy,
  keys: string[] = [],
  /** From another rule of this file and catalog, to spare binding `tables` again. */
  shared?: Graph,
): Promise<{ rule?: Rule; problems: Problem[] }> {
  const problems: Problem[] = [];
  const denied = new Set<string>();
  let place: Path = [];

  function note(message: string, remedy?: string): void {
    if (problems.some((problem) => problem.message === message)) return;
    problems.push({
      ...file.locate(place),
      severity: "error",
      policy: place[0] === "tables" ? undefined : policy.name,
      message: place[0] === "tables" ? `tables.${place[1]}: ${message}` : message,
      remedy,
    });
  }
  async function part<T>(path: Path, bind: () => T | Promise<T>): Promise<T | undefined> {
    const outer = place;
    place = [...outer, ...path];
    try {
      return await bind();
    } catch (error) {
      if (!(error instanceof BindError)) throw error;
      note(error.message, error.remedy);
      return undefined;
    } finally {
      place = outer;
    }
  }

  const graph: Graph = { ...emptyGraph(), ...shared, retained: [] };
  const common = {
    tx,
    catalog,
    graph,
    file,
    policy,
    part,
    denied: (object: string) => denied.add(object),
  };
  if (!shared) await bindTables(common);
  place = ["policies", policy.name];
  if (policy.orphans) {
    const rule = problems.length === 0 ? await part(["orphans"], () => bindOrphans(common)) : undefined;
    return problems.length > 0 ? { problems } : { rule, problems };
  }

  const table = await part(["table"], async () =>
    requireLocal(requireVisible(await findTable(catalog, policy.table))),
  );
  if (!table) return { problems };
  const binder: Binder = { ...common, table };
  const asked = policy.onRequest && (await part([], () => bindPeople(binder, keys)));
  const rule = { ...(await bindRule(binder, policy)), asked };
  if (problems.length === 0) await (asked ? requireDecided : requireLookalikesDecided)(binder, rule);
  if (problems.length > 0) return { problems };
  const { unknown: _unknown, ...resources } = await readResourceColumns(binder, rule);
  Object.assign(rule, resources);

  const { needs } = methodOf(wholeRule(rule));
  const known = needs.map((need) => need.table);
  const linked = linksOf(rule).flatMap(({ parent, child }) => [parent, child]);
  rule.tables = [...new Set([table, ...known, ...linked, ...decidingJoins(rule).map((join) => join.table)])];
  for (const each of known) await part([], () => requireVisible(each));
  for (const each of rule.tables) await part([], () => requireAttached(each));
  await part([], () => requireZone(binder, rule));
  for (const need of needs) if (need.privilege === "UPDATE") await part([], () => requireLocal(need.table));
  for (const object of denied) {
    if (known.some(({ name, schema }) => [`table ${name}`, `schema ${schema}`].includes(object))) continue;
    note(`the policy's SQL reads ${object}, which this role may not.`, await grantFor(tx, object));
  }
  return problems.length > 0 ? { problems } : { rule, problems };
}

function requireLocal(table: Table): Table {
  const [foreign] = table.foreignMembers;
  if (foreign)
    throw new BindError(
      `"${foreign}", a part of "${displayName(table)}", is a foreign table. ${FOREIGN_ROWS}`,
    );
  return table;
}

async function grantFor(tx: Transaction, object: string): Promise<string | undefined> {
  const [, kind, name] = /^(table|view|materialized view|schema|function) (.+)$/.exec(object) ?? [];
  if (!kind) return undefined;
  const privilege = { schema: "USAGE ON SCHEMA", function: "EXECUTE ON FUNCTION" }[kind] ?? "SELECT ON TABLE";
  const [row] = await tx.rows<{ grant: string }>(
    sql`select format('GRANT %s %I TO %I;', ${privilege}::text, ${name}::text, current_user) as grant`,
  );
  return row?.grant;
}

async function bindRule(binder: Binder, policy: Policy): Promise<Rule> {
  const { table, part } = binder;
  const { where, whereRelated = [], age, expire, notice, identifiers = [] } = policy;
  async function each<Item, Bound>(
    key: string,
    items: Item[],
    bind: (item: Item, earlier: Bound[]) => Promise<Bound | undefined>,
  ) {
    const bound: Bound[] = [];
    for (const [index, item] of items.entries()) {
      const one = await part([key, index], () => bind(item, bound));
      if (one) bound.push(one);
    }
    return bound;
  }

  if (where) await part(["where"], () => compiles(binder, aliased(table), fragment(where)));
  const choosing = await each("where", whereRelated, (relation) => bindJoin(binder, relation));
  const conditions = [
    ...(where ? [fragment(where)] : []),
    ...choosing.map(({ from, on }) => sql`exists (select from ${from} where ${on})`),
  ];
  await each("identifiers", identifiers, async (wanted) => findColumn(table, wanted));

  const rule: Rule = {
    file: binder.file,
    policy,
    catalog: binder.catalog,
    table,
    tables: [],
    where: conditions.length > 1 ? sql`(${all(conditions)})` : conditions[0],
    reads: choosing,
    age: age && (await part(["age"], () => bindTiming(binder, age))),
    at: expire.at && (await part(["expire", "at"], () => bindTiming(binder, expire.at ?? []))),
    groupBy: await each("groupBy", policy.groupBy, (wanted) => bindGroupColumn(binder, wanted)),
    keep: await each("keep", policy.keep, (keep) => bindKeep(binder, keep)),
    steps: await each<Action, Step>("actions", policy.actions, async (action, earlier) => {
      const step = await bindAction(binder, action, earlier.filter(isDatabaseStep));
      return step && { ...step, path: ["actions", policy.actions.indexOf(action)] };
    }),
    graph: binder.graph,
    guard:
      policy.guard ??
      ((await part(["expire", "at"], () => defaultsToNow(table, expire.at ?? [])))
        ? { per: "table" }
        : false),
    resourceColumns: [],
    warnings: [],
    cutoffs: new Map(),
  };
  for (const keep of keepsOn(binder.graph.keeps, table)) {
    await part(["table"], () =>
      compiles(binder, aliased(table), keep.condition, 'a keep rule of "tables" does not fit this table'),
    );
    rule.keep.push(keep);
  }
  for (const { spares } of rule.steps.filter(isDatabaseStep))
    if (spares) rule.keep.push({ kind: "where", condition: spares });
  rule.reads.push(...(rule.age?.joins ?? []), ...(rule.at?.joins ?? []));
  if (notice) {
    await part(["notice"], async () => {
      recordOf(table, table.name, notice.columns);
      await compiles(binder, aliased(table), hasNotice(rule, notice));
      rule.isReady = (now) => hasNotice(rule, notice, now);
    });
  }

  rule.steps = await withResources(binder, rule.steps);
  if (rule.groupBy.length === policy.groupBy.length) await checkLookups(binder, rule);

  for (const { action, path = [], dropsPartitions } of rule.steps.filter(isDatabaseStep)) {
    await part(path, () => {
      if (!dropsPartitions || (!action.related && partitioningOf(rule))) return;
      throw new BindError(
        action.related
          ? "partitions: drop is for the policy's own table, so it does not go with related."
          : `partitions: drop needs "${displayName(table)}" to be partitioned by ranges of the one column that expires its rows, or that its { sql } reads.`,
      );
    });
  }
  await part(pathOfDelete(rule), () => refuseReadingFamily(rule));
  const cascadesWithin = linksOf(rule).some((link) => deletes(link) && overlaps(link.child, table));
  const looksUpNewest = rule.keep.some((keep) => keep.kind === "newest" && isLookup(keep.count));
  await part(["keep"], () => {
    if (!cascadesWithin || rule.groupBy.length === 0 || !looksUpNewest) return;
    throw new BindError(
      "a delete cascades within this table and may reach other groups, so keep.newest must be a plain number.",
    );
  });
  return rule;
}

async function bindGroupColumn(binder: Binder, wanted: string): Promise<Column> {
  const found = findColumn(binder.table, wanted);
  const value = column(binder.table.name, found.name);
  await compiles(
    binder,
    aliased(binder.table),
    sql`${value} < ${value}`,
    `"${found.name}" cannot be grouped by`,
  );
  return found;
}

async function checkLookups(binder: Binder, rule: Rule): Promise<void> {
  const { tenant } = rule.policy;
  const ofTenant = tenant ? [{ path: ["tenant"], lookup: { query: tenant }, perGroup: true }] : [];
  for (const { path, lookup, perGroup } of [...ofTenant, ...lookupsOf(rule.policy)]) {
    const from = perGroup ? groupsAsTable(rule, []) : sql`(select) as _once`;
    await binder.part(path, () => compiles(binder, from, sql`${fragment(lookup.query)}::text is null`));
  }
}
