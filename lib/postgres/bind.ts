import { sql } from "drizzle-orm";
import type { Problem } from "../policy/errors.ts";
import { namesIn } from "../policy/fragment.ts";
import { isLookup } from "../policy/setting.ts";
import type { Action, Keep, Path, Policy, PolicyFile } from "../policy/types.ts";
import { type Binder, compiles, FOREIGN_ROWS, findColumn, findTable, Misfit } from "./binder.ts";
import { threatensKept } from "./blocked.ts";
import { type Catalog, type Column, displayName, type Table } from "./catalog.ts";
import type { Transaction } from "./database.ts";
import { bindJoin } from "./join.ts";
import { groupsAsTable, queriesOf } from "./lookups.ts";
import { readMentions } from "./mentions.ts";
import { needsOf, rowSecurityMessage } from "./privileges.ts";
import { type DatabaseStep, isDatabaseStep, type KeepRule, type Rule, type Step } from "./rule.ts";
import { aliased, all, column, fragment } from "./sql.ts";
import { bindCopy } from "./steps/copy.ts";
import { bindDelete } from "./steps/delete.ts";
import { bindExternal } from "./steps/external.ts";
import { bindSet } from "./steps/set.ts";
import { bindTiming, defaultsToNow } from "./timing.ts";

/**
 * Holds a policy against the database, and finds every error at once. There is a rule only where there is
 * no error; whether the role may do all that it says is for `missingPrivileges` to tell.
 */
export async function bindPolicy(
  tx: Transaction,
  catalog: Catalog,
  file: PolicyFile,
  policy: Policy,
): Promise<{ rule?: Rule; problems: Problem[] }> {
  const problems: Problem[] = [];
  const denied = new Set<string>();
  let place: Path = ["policies", policy.name];

  function note(message: string, remedy?: string): void {
    if (problems.some((problem) => problem.message === message)) return;
    problems.push({ ...file.locate(place), severity: "error", policy: policy.name, message, remedy });
  }
  async function part<T>(path: Path, bind: () => T | Promise<T>): Promise<T | undefined> {
    const outer = place;
    place = [...outer, ...path];
    try {
      return await bind();
    } catch (error) {
      if (!(error instanceof Misfit)) throw error;
      note(error.message);
      return undefined;
    } finally {
      place = outer;
    }
  }

  const table = await part(["table"], async () => local(visible(await findTable(catalog, policy.table))));
  if (!table) return { problems };
  const binder: Binder = { tx, catalog, table, part, denied: (object) => denied.add(object) };
  const rule = await bindRule(binder, policy);
  if (problems.length > 0) return { problems };
  Object.assign(rule, await readMentions(binder, file, rule));

  const needs = needsOf(rule);
  const known = needs.map((need) => need.table);
  for (const each of known) await part([], () => visible(each));
  for (const need of needs) if (need.privilege === "UPDATE") await part([], () => local(need.table));
  for (const object of denied) {
    if (known.some(({ name, schema }) => [`table ${name}`, `schema ${schema}`].includes(object))) continue;
    note(`the policy's SQL reads ${object}, which this role may not.`, await grantFor(tx, object));
  }
  return problems.length > 0 ? { problems } : { rule, problems };
}

function visible(table: Table): Table {
  if (table.rowSecurity) throw new Misfit(rowSecurityMessage(table));
  return table;
}

function local(table: Table): Table {
  const [foreign] = table.foreignMembers;
  if (foreign)
    throw new Misfit(`"${foreign}", a part of "${displayName(table)}", is a foreign table. ${FOREIGN_ROWS}`);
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
  const { where, age, expire } = policy;
  async function each<Item, Bound>(
    key: string,
    items: Item[],
    bind: (item: Item, earlier: Bound[]) => Promise<Bound>,
  ) {
    const bound: Bound[] = [];
    for (const [index, item] of items.entries())
      await part([key, index], async () => bound.push(await bind(item, bound)));
    return bound;
  }

  if (where) await part(["where"], () => compiles(binder, aliased(table), fragment(where)));
  const rule: Rule = {
    policy,
    catalog: binder.catalog,
    table,
    age: age && (await part(["age"], () => bindTiming(binder, age))),
    at: expire.at && (await part(["expire", "at"], () => bindTiming(binder, expire.at ?? []))),
    groupBy: await each("groupBy", policy.groupBy, (wanted) => bindGroupColumn(binder, wanted)),
    keep: await each("keep", policy.keep, (keep) => bindKeep(binder, keep)),
    steps: await each<Action, Step>("actions", policy.actions, (action, earlier) =>
      bindStep(binder, action, earlier.filter(isDatabaseStep)),
    ),
    cascade: { root: table, links: [] },
    guard:
      policy.guard ??
      ((await part(["expire", "at"], () => defaultsToNow(table, expire.at ?? [])))
        ? { per: "table" }
        : false),
    mentions: [],
    warnings: [],
  };
  rule.cascade = rule.steps.filter(isDatabaseStep).find((step) => step.cascade)?.cascade ?? rule.cascade;
  if (rule.groupBy.length === policy.groupBy.length) await checkLookups(binder, rule);

  const looksUpNewest = rule.keep.some((keep) => keep.kind === "newest" && isLookup(keep.count));
  await part(["keep"], () => {
    if (!threatensKept(rule) || rule.groupBy.length === 0 || !looksUpNewest) return;
    throw new Misfit(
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

async function bindKeep(binder: Binder, keep: Keep): Promise<KeepRule> {
  const own = aliased(binder.table);
  if (keep.kind === "newest") return keep;
  if (keep.kind === "where") {
    await compiles(binder, own, fragment(keep.where));
    return { kind: "where", holds: fragment(keep.where) };
  }
  const join = await bindJoin(binder, keep.related);
  const condition = all([join.on, keep.where ? fragment(keep.where) : undefined]);
  const holds = sql`exists (select from ${aliased(visible(join.table), join.alias)} where ${condition})`;
  if (keep.where) {
    const isNamesake = join.table.oid !== binder.table.oid && join.table.name === binder.table.name;
    if (isNamesake && namesIn(keep.where).includes(join.table.name)) {
      throw new Misfit(
        `"${join.table.name}" could mean either table here. Use the related table's bare column names.`,
      );
    }
    await compiles(binder, own, holds);
    // A bare name that the related table lacks would silently read the policy's own row. Beside a twin of
    // that row it is ambiguous instead.
    const fault = `a bare name here must be a column of "${join.table.name}"`;
    await compiles(binder, sql`${own}, ${aliased(binder.table, "_twin")}`, holds, fault);
  }
  return { kind: "related", holds, join };
}

function bindStep(binder: Binder, action: Action, earlier: DatabaseStep[]): Promise<Step> {
  switch (action.kind) {
    case "delete":
      return bindDelete(binder, action, earlier);
    case "set":
      return bindSet(binder, action);
    case "copy":
      return bindCopy(binder, action);
    default:
      return bindExternal(binder, action, earlier);
  }
}

async function checkLookups(binder: Binder, rule: Rule): Promise<void> {
  const { enabled, expire, keep, actions, tenant, guard, pace } = rule.policy;
  const ofGroup: [Path, unknown][] = [
    [["enabled"], enabled],
    [["tenant"], tenant && { query: tenant }],
    [["expire", "after"], expire.after],
    [["expire", "beyondNewest"], expire.beyondNewest],
    ...keep.map((each, index): [Path, unknown] => [["keep", index], each.kind === "newest" && each.count]),
    ...actions.map((action, index): [Path, unknown] => [["actions", index, "if"], action.if]),
  ];
  const ofPolicy = Object.entries({ guard, pace }).flatMap(([key, settings]) =>
    Object.entries(settings ?? {}).map(([inner, setting]): [Path, unknown] => [[key, inner], setting]),
  );
  for (const [settings, from] of [
    [ofGroup, groupsAsTable(rule, [])],
    [ofPolicy, sql`(select) as _once`],
  ] as const) {
    for (const [path, setting] of settings) {
      for (const query of queriesOf([setting])) {
        await binder.part(path, () => compiles(binder, from, sql`${fragment(query)}::text is null`));
      }
    }
  }
}
