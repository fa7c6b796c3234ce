import { printable } from "../../core/words.ts";
import { flowScalar } from "../../policy/scalar.ts";
import type { Column } from "../../postgres/catalog/catalog.ts";
import {
  columnsNamed,
  displayName,
  kindOfType,
  overlaps,
  type Table,
} from "../../postgres/catalog/catalog.ts";
import { type Graph, keysFrom } from "../family/graph.ts";
import type { Reference } from "../family/lookalikes.ts";
import { isNamedAfter, singularOf, snakeCase } from "../family/lookalikes.ts";

import { joinsByPartOfKey } from "../join.ts";
import { joinText } from "../pairs.ts";

/* A first decision for each reference, as YAML. Each is one line in flow style, so that it can be pasted at any depth. */

/** What the suggestions are made for. */
export interface Erasing {
  people: Table;
  graph: Graph;
  references: Reference[];
}

const columnsOf = ({ pairs }: Reference): string[] => pairs.map(({ theirs }) => theirs);
const tableOf = ({ table }: Reference): string => flowScalar(displayName(table));

/** `posts.author_id` */
export function labelOf(reference: Reference): string {
  const columns = columnsOf(reference).join(", ");
  return printable(
    `${displayName(reference.table)}.${reference.pairs.length > 1 ? `(${columns})` : columns}`,
  );
}

/** Beside `owner_id`, an `owner_type` says which table it names. */
export function typeColumnOf({ table, pairs, key }: Reference): Column | undefined {
  const wanted = snakeCase(pairs.at(-1)?.theirs ?? "").replace(/(_id)?$/, "_type");
  return table.columns.find(
    (each) => !key && snakeCase(each.name) === wanted && kindOfType(each) !== "integer",
  );
}

function joinOf(reference: Reference, parent: Table): string {
  const type = typeColumnOf(reference);
  if (!type) return joinText(reference.pairs);
  const [own, singular] = [snakeCase(parent.name), singularOf(parent)];
  const names = [...new Set([singular, own])].map((each) => `'${each.replaceAll("'", "''")}'`);
  const column = /^[a-z_]+$/.test(type.name) ? type.name : `"${type.name.replaceAll('"', '""')}"`;
  const where = `lower(${column}::text) in (${names.join(", ")})`;
  return `${joinText(reference.pairs)}, where: ${flowScalar(where)}`;
}

/** `fits`: PostgreSQL can compare the two sides. `casts`: only a `belongsTo` can. */
export function fitOf(
  { people }: Pick<Erasing, "people">,
  { table, pairs, key }: Reference,
): "fits" | "casts" | "never" {
  const kindsIn = (home: Table, names: string[]): string[] =>
    columnsNamed(home, names).map((each) =>
      kindOfType({ ...each, baseType: each.baseType.replace(/^_/, "").replace("citext", "text") }),
    );
  const ours = kindsIn(
    people,
    pairs.map((pair) => pair.ours),
  );
  const unlike = kindsIn(table, columnsOf({ table, pairs })).filter((kind, index) => kind !== ours[index]);
  if (!key && joinsByPartOfKey(people, table, pairs)) return "never";
  if (key || unlike.length === 0) return "fits";
  const isNumber = (kind: string): boolean => ["integer", "numeric"].includes(kind);
  const isHopeless = (kind: string): boolean =>
    /^jsonb?$/.test(kind) ||
    (isNumber(kind) && ours.includes("uuid")) ||
    (kind === "uuid" && ours.some(isNumber));
  return unlike.some(isHopeless) ? "never" : "casts";
}

/** A column that may be null, and is not named after the person, more likely mentions them than makes the row theirs. */
export function actionFor({ people, graph, references }: Erasing, reference: Reference): string {
  const { table, key } = reference;
  const clearable = columnsNamed(table, columnsOf(reference).slice(-1)).find(
    ({ name, notNull, generated }) => !notNull && !generated && !table.key.includes(name),
  );
  const isPerson = overlaps(table, people);
  const mentions = isPerson || key?.onDelete.startsWith("set") || !isNamedAfter(people, reference);
  const [array] = columnsNamed(table, columnsOf(reference).slice(-1)).filter(({ baseType }) =>
    baseType.startsWith("_"),
  );
  const verb = array
    ? `set: { ${flowScalar(array.name)}: { without: ${flowScalar(reference.pairs.at(-1)?.ours ?? "")} } }`
    : clearable && mentions && (isPerson || key?.onDelete !== "cascade")
      ? `set: { ${flowScalar(clearable.name)}: null }`
      : isPerson
        ? "retain: Other people's rows"
        : "delete: { with: all }";
  const ways =
    references.filter((other) => other.key && other.table === table).length +
    keysFrom(graph, people).filter(({ parent }) => parent === table.oid).length;
  return `- { ${verb}, related: ${tableOf(reference)}${key && ways === 1 ? "" : `, ${joinOf(reference, people)}`} }`;
}

/** The lines for `tables`, one for each table, since YAML takes a key only once. */
export function factsFor(linked: (Reference & { parent: Table })[], unrelated: Reference[]): string[] {
  return [...new Set([...linked, ...unrelated].map(tableOf))].map((table) => {
    const links = linked
      .filter((each) => tableOf(each) === table)
      .map((each) => `{ table: ${flowScalar(displayName(each.parent))}, ${joinOf(each, each.parent)} }`);
    const columns = unrelated
      .filter((each) => tableOf(each) === table)
      .flatMap((each) => columnsOf(each).slice(-1).map(flowScalar));
    const facts = [
      ...(links.length > 0 ? [`belongsTo: [${links.join(", ")}]`] : []),
      ...(columns.length > 0 ? [`unrelated: [${columns.join(", ")}]`] : []),
    ];
    return `${table}: { ${facts.join(", ")} }`;
  });
}
