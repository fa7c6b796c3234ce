import { sql } from "drizzle-orm";
import type { Keep } from "../policy/types.ts";
import { namesIn } from "../policy/values/fragment.ts";
import { aliased, all, fragment } from "../postgres/sql.ts";
import { BindError, type Binder, compiles, requireVisible } from "./binder.ts";
import { bindJoin } from "./join.ts";
import type { KeepRule } from "./rule.ts";

export async function bindKeep(binder: Binder, keep: Keep): Promise<KeepRule> {
  const own = aliased(binder.table);
  if (keep.kind === "newest") return keep;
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
  return { kind: "related", condition, join };
}
