import { type SQL, sql } from "drizzle-orm";
import type { ExternalAction, Reference } from "../../policy/types.ts";
import { type Binder, columnOf, findColumn, Misfit, typeOf } from "../binder.ts";
import { displayName } from "../catalog.ts";
import { bindJoin } from "../join.ts";
import type { DatabaseStep, ExternalStep, Join, Mention } from "../rule.ts";
import { aliased, column, fragment, text } from "../sql.ts";

const COLLECTIONS = "rekognition collections";

/** Those in which the action's columns name things. It deletes from the first. */
export function storesOf(action: ExternalAction): [string, ...string[]] {
  if (action.kind === "deleteObjects") return [`s3 ${action.bucket}`];
  if (action.kind === "deleteCollection") return [COLLECTIONS];
  return "column" in action.collection ? ["rekognition faces", COLLECTIONS] : ["rekognition faces"];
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
  const mentions = await bindMentions(binder, action);
  const join = mentions[0]?.join;
  const holder = join?.table ?? own;
  for (const { related, writes = [] } of earlier) {
    const side = !related ? "ours" : related.join.table === holder ? "theirs" : undefined;
    const cut = side && writes.find(({ column: name }) => join?.pairs.some((pair) => pair[side] === name));
    if (cut)
      throw new Misfit(
        `an earlier action sets "${cut.column}", by which ${action.kind} finds its rows. Swap them.`,
      );
  }
  const [store] = storesOf(action);
  return {
    action,
    join,
    store,
    mentions,
    folders: action.kind === "deleteObjects" && "under" in action.objects,
    needs: [
      { table: holder, privilege: "SELECT" },
      { table: holder, privilege: "UPDATE" },
    ],
  };
}

/** The columns and expressions by which the action's rows name things. */
export async function bindMentions(binder: Binder, action: ExternalAction): Promise<Mention[]> {
  const join = "related" in action && action.related ? await bindJoin(binder, action.related) : undefined;
  const [store] = storesOf(action);
  const plain = { table: binder.table, store, container: text("rekognition"), folders: false };

  if (action.kind === "deleteCollection") return [{ ...plain, ...(await bindName(binder, action.id)) }];
  if (action.kind === "deleteFaces") {
    const faces = { ...plain, ...(await bindName(binder, action.face, join)) };
    const { collection } = action;
    if ("name" in collection) return [{ ...faces, container: text(collection.name) }];
    const isRelated = join && columnOf(join.table, collection.column);
    const named = await bindName(binder, collection, isRelated && join);
    return [
      { ...faces, container: sql`${named.value}::text` },
      { ...plain, ...named, store: COLLECTIONS },
    ];
  }

  const { objects, bucket, literal } = action;
  const mentions: Mention[] = [];
  for (const reference of "keys" in objects ? objects.keys : [objects.under]) {
    mentions.push({
      ...plain,
      ...(await bindName(binder, reference, join)),
      container: text(bucket),
      folders: "under" in objects,
      scheme: literal ? undefined : `s3://${bucket}/`,
    });
  }
  return mentions;
}

async function bindName(
  binder: Binder,
  reference: Reference,
  join?: Join,
): Promise<Pick<Mention, "join" | "value" | "type" | "written" | "column">> {
  const own = binder.table;
  if ("column" in reference) {
    const found = findColumn(join?.table ?? own, reference.column);
    const value = column(join?.alias ?? own.name, found.name);
    return { join, value, type: found.baseType, written: found.name, column: found };
  }
  const scope: SQL = join ? sql`${aliased(own)}, ${aliased(join.table, join.alias)}` : aliased(own);
  const value = fragment(reference.sql);
  return { join, value, type: (await typeOf(binder, scope, value)) ?? "text", written: reference.sql };
}
