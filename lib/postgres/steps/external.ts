import { sql } from "drizzle-orm";
import type { ExternalAction, Reference } from "../../policy/types.ts";
import { type Binder, columnOf, compiles, findColumn, Misfit } from "../binder.ts";
import { displayName } from "../catalog.ts";
import { bindJoin } from "../join.ts";
import type { DatabaseStep, ExternalStep } from "../rule.ts";
import { aliased, column, fragment, text } from "../sql.ts";

function referencesOf(action: ExternalAction): Reference[] {
  if (action.kind === "deleteCollection") return [action.id];
  if (action.kind === "deleteFaces") return [action.face];
  return "keys" in action.objects ? action.objects.keys : [action.objects.under];
}

export async function bindExternal(
  binder: Binder,
  action: ExternalAction,
  earlier: DatabaseStep[],
): Promise<ExternalStep> {
  const own = binder.table;
  if (own.key.length === 0) {
    throw new Misfit(`${action.kind} needs a primary key on "${displayName(own)}", to find each row again.`);
  }
  const join = "related" in action && action.related ? await bindJoin(binder, action.related) : undefined;
  const [holder, alias] = join ? [join.table, join.alias] : [own, own.name];
  for (const { related, writes = [] } of earlier) {
    const side = !related ? "ours" : related.join.table === holder ? "theirs" : undefined;
    const cut = side && writes.find(({ column: name }) => join?.pairs.some((pair) => pair[side] === name));
    if (cut)
      throw new Misfit(
        `an earlier action sets "${cut.column}", by which ${action.kind} finds its rows. Swap them.`,
      );
  }
  const scope = join ? sql`${aliased(own)}, ${aliased(holder, alias)}` : aliased(own);

  const names: ExternalStep["names"] = [];
  for (const reference of referencesOf(action)) {
    if ("sql" in reference) {
      await compiles(binder, scope, sql`${fragment(reference.sql)}::text is null`);
      names.push({ value: fragment(reference.sql) });
      continue;
    }
    const found = findColumn(holder, reference.column);
    if (/^(_|jsonb?$)/.test(found.baseType)) {
      throw new Misfit(`column "${found.name}" is ${found.fullType}, not one name.`);
    }
    names.push({ value: column(alias, found.name), column: found });
  }

  let container = text(action.kind === "deleteObjects" ? action.bucket : "rekognition");
  if (action.kind === "deleteFaces") {
    const { collection } = action;
    if ("name" in collection) container = text(collection.name);
    else {
      const related = columnOf(holder, collection.column);
      container = related
        ? column(alias, related.name)
        : column(own.name, findColumn(own, collection.column).name);
    }
  }

  return {
    action,
    join,
    names,
    container: sql`${container}::text`,
    folders: action.kind === "deleteObjects" && "under" in action.objects,
    needs: [
      { table: holder, privilege: "SELECT" },
      { table: holder, privilege: "UPDATE" },
    ],
  };
}
