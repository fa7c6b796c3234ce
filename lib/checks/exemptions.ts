import type { Problem } from "../core/errors.ts";
import type { PolicyFile } from "../policy/types.ts";
import { type Catalog, displayName } from "../postgres/catalog/catalog.ts";
import { BindError, findTable } from "../rule/binder.ts";

/** The reason for each exempt table, by its oid, and an error for each exemption that names none. */
export async function bindExemptions(
  catalog: Catalog,
  file: PolicyFile,
): Promise<{ reasons: Map<string, string>; problems: Problem[] }> {
  const reasons = new Map<string, string>();
  const problems: Problem[] = [];
  const everyTable =
    file.exemptions.length > 0 ? await catalog.tables(catalog.names.map(({ oid }) => oid)) : [];
  const parents = everyTable.filter(({ descendants }) => descendants.length > 0);
  for (const { table: name, reason } of file.exemptions) {
    try {
      const { oid } = await findTable(catalog, name);
      const parent = parents.find(({ descendants }) => descendants.includes(oid));
      if (parent)
        throw new BindError(`this is a part of "${displayName(parent)}". Only a whole table can be exempt.`);
      reasons.set(oid, reason);
    } catch (error) {
      if (!(error instanceof BindError)) throw error;
      problems.push({
        ...file.locate(["tables", name]),
        severity: "error",
        message: `tables.${name}: ${error.message}`,
      });
    }
  }
  return { reasons, problems };
}
