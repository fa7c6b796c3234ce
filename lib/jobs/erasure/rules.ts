import { sql } from "drizzle-orm";
import { PolicyError } from "../../core/errors.ts";
import type { Findings } from "../../core/receipts.ts";
import { archiveOf } from "../../policy/action.ts";
import type { Action, Policy, PolicyFile } from "../../policy/types.ts";
import { fullName, overlaps } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { aliased, all, texts } from "../../postgres/sql.ts";
import { bindPolicy } from "../../rule/bind.ts";
import { deletedTables, isOutsideStep, type Rule, stepsOn } from "../../rule/rule.ts";
import { archivesOf } from "../archive/files.ts";
import { folderOf } from "../archive/folder.ts";
import { counting, owingCalls } from "./counting.ts";
import { straysOn } from "./look.ts";
import { marksOf, vacant } from "./marks.ts";
import { isStillOpen, type Request } from "./requests.ts";
import { retainedOf, type Tracing, type Trail, trailsOf } from "./trails.ts";

/** The policy, bound to one request. Its rule matches that person alone, and only while the request is open. */
export async function tracingOf(
  tx: Transaction,
  file: PolicyFile,
  { policy, catalog }: Rule,
  { id, key }: Request,
): Promise<Tracing> {
  const { rule, problems } = await bindPolicy(tx, catalog.within(tx), file, policy, [key]);
  if (!rule) throw new PolicyError(problems);
  const marks = marksOf(id, rule);
  const { table } = rule;
  // An inheritance child may repeat a key, and then nothing tells which row was meant.
  const isSole =
    table.descendants.length > 0
      ? sql`(select count(*) from ${aliased(table)} where ${rule.asked}) = 1`
      : undefined;
  const asked = all([rule.asked, isSole, isStillOpen(id), sql`not ${marks.isGiven(vacant(rule.table))}`]);
  return { id, key, marks, rule: owingCalls(counting({ ...rule, asked }, marks), marks) };
}

/**
 * Rows that have outlived their parent cannot be reached from the person's row. So they get a policy of their own, on
 * their table, with the actions that were meant for them. Undefined where those cannot be carried out without the parent.
 */
export async function ruleForStrays(
  tx: Transaction,
  file: PolicyFile,
  { id }: Request,
  tracing: Tracing,
  trail: Trail,
): Promise<Rule | undefined> {
  const { rule: own, marks } = tracing;
  const { table, strays } = trail;
  if (!strays?.action) return undefined;
  const outside = stepsOn(own)
    .filter(isOutsideStep)
    .filter(
      ({ join }) => join?.table === table && JSON.stringify(join.pairs) === JSON.stringify(strays.pairs),
    );
  if (outside.some(({ action }) => action.related?.where)) return undefined;

  const policy: Policy = {
    ...own.policy,
    onRequest: undefined,
    identifiers: undefined,
    servesErasure: true,
    table: fullName(table),
    keep: table === own.table ? own.policy.keep : [],
    actions: [...outside.map(({ action }): Action => ({ ...action, related: undefined })), strays.action],
  };
  const { rule } = await bindPolicy(tx, own.catalog.within(tx), file, policy);
  if (!rule) return undefined;
  const people = {
    table: own.table,
    rule: { kind: "where", condition: sql`true` },
    words: "other people",
  } as const;
  const graph = { ...rule.graph, retained: [...retainedOf(tracing), people] };
  return counting({ ...rule, graph, asked: all([straysOn(tracing, trail), isStillOpen(id)]) }, marks);
}

/** Where rows of a table that the erasure reaches have ever been archived, and where the file's policies would archive them. */
export async function archivesHolding(
  tx: Transaction,
  file: PolicyFile,
  tracing: Tracing,
): Promise<string[]> {
  const catalog = tracing.rule.catalog.within(tx);
  const reached = trailsOf(tracing).map(({ table }) => table);
  const oids = new Set(reached.flatMap(({ oid, descendants }) => [oid, ...descendants]));
  const used = await archivesOf(
    tx,
    catalog.names.filter(({ oid }) => oids.has(oid)),
  );
  const named: string[] = [];
  for (const policy of file.policies) {
    const { to } = archiveOf(policy) ?? {};
    if (to === undefined) continue;
    const { rule } = await bindPolicy(tx, catalog, file, policy);
    if (rule && deletedTables(rule).some((table) => reached.some((each) => overlaps(each, table))))
      named.push(to);
  }
  const bare = (place: string): string => place.replace(/\/?( \(.*\))?$/, "");
  const isNamed = (place: string): boolean =>
    named.some((to) => [bare(to), folderOf(file, to)].includes(bare(place)));
  return [...new Set([...named, ...used.filter((place) => !isNamed(place))])];
}

/** They keep their rows until somebody refreshes them, which an erasure does not. */
export async function viewsHolding(tx: Transaction, tracing: Tracing): Promise<string[]> {
  const oids = trailsOf(tracing).flatMap(({ table }) => [
    table.oid,
    ...table.ancestors,
    ...table.descendants,
  ]);
  const found = await tx.rows<{ name: string }>(sql`
    with recursive reading (oid) as (
      select unnest(${texts(oids)}::oid[])
      union select ev_class from reading
        join pg_depend on refclassid = 'pg_class'::regclass and refobjid = reading.oid and classid = 'pg_rewrite'::regclass
        join pg_rewrite on pg_rewrite.oid = objid and ev_type = '1')
    select nspname || '.' || relname as name from reading join pg_class using (oid) join pg_namespace n on n.oid = relnamespace
    where relkind = 'm' and relispopulated order by 1`);
  return found.map(({ name }) => name);
}

export const elsewhere = async (
  tx: Transaction,
  file: PolicyFile,
  tracing: Tracing,
): Promise<Pick<Findings, "archives" | "materializedViews">> => ({
  archives: await archivesHolding(tx, file, tracing),
  materializedViews: await viewsHolding(tx, tracing),
});
