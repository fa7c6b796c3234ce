import { refused } from "../../core/errors.ts";
import { flowScalar } from "../../policy/scalar.ts";
import type { Catalog, Table } from "../../postgres/catalog/catalog.ts";
import { columnsNamed, displayName, overlaps, readCatalog } from "../../postgres/catalog/catalog.ts";
import type { LocalZone } from "../../postgres/catalog/timezone.ts";
import { ianaNameOf } from "../../postgres/catalog/timezone.ts";
import type { Database, Transaction } from "../../postgres/client/database.ts";
import { BindError, findTable } from "../../rule/binder.ts";
import type { Lookalike } from "../../rule/erasure/decided.ts";
import { isSameColumn } from "../../rule/erasure/decided.ts";
import type { Erasing } from "../../rule/erasure/suggest.ts";
import { actionFor, factsFor, fitOf, labelOf, typeColumnOf } from "../../rule/erasure/suggest.ts";
import { emptyGraph } from "../../rule/family/graph.ts";
import type { Reference } from "../../rule/family/lookalikes.ts";
import {
  contactsOf,
  isNamedAfter,
  referencesTo,
  singularOf,
  snakeCase,
} from "../../rule/family/lookalikes.ts";
import { columnsOn } from "../../rule/pairs.ts";
import { nameFor } from "./init.ts";

export interface ErasureDraft {
  policy: string;
  table: string;
  /** A whole policy file, whose parts can also be pasted into another. */
  text: string;
}

const HEADER = `# Erases one row on request: pg-retention erase KEY. An erasure cannot be undone, so read this first.
# Each DECIDE marks a guess that only a person can confirm. Then try it on a real key, which changes nothing:
#
#   pg-retention plan --key KEY --search
#
#   delete                   takes the rows, and with "with: all" whatever hangs on them
#   set: { column: null }    keeps the rows, with every value but that one
#   retain: REASON           leaves the rows as they are, and says so on the receipt`;

/** A policy that decides every link and lookalike into the table, and every lookalike further down. */
export function initErasure(database: Database, wanted: string): Promise<ErasureDraft> {
  return database.transaction(
    async (tx) => {
      const catalog = await readCatalog(tx);
      const people = await tableOfPeople(catalog, wanted);
      const graph = emptyGraph();
      const erasing = { people, graph, references: await referencesTo(tx, catalog, graph, people, []) };
      const policy = `erase-${nameFor(people.name).slice(0, 57)}`;
      const below = await lookalikesBelow(tx, catalog, erasing);
      return { policy, table: displayName(people), text: textOf(policy, erasing, below, catalog.localZone) };
    },
    { readOnly: true },
  );
}

async function tableOfPeople(catalog: Catalog, wanted: string): Promise<Table> {
  const table = await findTable(catalog, wanted).catch((error: unknown) =>
    Promise.reject(error instanceof BindError ? refused(error.message.replace(/^t/, "T")) : error),
  );
  if (table.key.length > 0) return table;
  throw refused(`A request names a row by its key, and "${displayName(table)}" has no primary key.`);
}

/**
 * A column is taken for a link that owns its row only if it is named after its parent and nothing else. It must also be
 * always filled, unless its table is named after the parent too, as `post_locations` is.
 */
function isOwned(each: Lookalike): boolean {
  const isPart = snakeCase(each.table.name).replaceAll("_", "").startsWith(singularOf(each.parent));
  return (
    isNamedAfter(each.parent, each) &&
    fitOf({ people: each.parent }, each) === "fits" &&
    columnsNamed(each.table, columnsOn("theirs", each.pairs)).every(
      ({ notNull, baseType }) => (notNull || isPart) && !baseType.startsWith("_"),
    )
  );
}

/** Those of every table that the draft could delete from. */
async function lookalikesBelow(tx: Transaction, catalog: Catalog, erasing: Erasing): Promise<Lookalike[]> {
  const { people, graph, references } = erasing;
  const tables = new Set(
    references
      .filter((each) => !isCleared(erasing, each) || typeColumnOf(each))
      .filter((each) => each.key || fitOf(erasing, each) !== "never")
      .map(({ table }) => table),
  );
  const found: Lookalike[] = [];
  for (const parent of tables) {
    for (const each of overlaps(parent, people) ? [] : await referencesTo(tx, catalog, graph, parent)) {
      const lookalike = { ...each, parent };
      if (each.key ? !each.key.onDelete.startsWith("set") : isOwned(lookalike)) tables.add(each.table);
      if (!each.key && ![...references, ...found].some((known) => isSameColumn(known, each)))
        found.push(lookalike);
    }
  }
  return found;
}

const isCleared = (erasing: Erasing, reference: Reference): boolean =>
  !actionFor(erasing, reference).startsWith("- { delete");

function textOf(policy: string, erasing: Erasing, below: Lookalike[], zone?: LocalZone): string {
  const { people, references } = erasing;
  const [links, lookalikes] = [
    references.filter(({ key }) => key),
    references.filter(({ key, behind }) => !key && !behind),
  ];
  const having = (fit: string): Lookalike[] =>
    lookalikes.filter((each) => fitOf(erasing, each) === fit).map((each) => ({ ...each, parent: people }));
  const isLink = (each: Lookalike): boolean => isOwned(each) && !overlaps(each.table, people);

  // As a belongsTo, a link also tells whose a row is, so that "with: all" stops at other people's.
  const goesByName = (each: Lookalike): boolean => isNamedAfter(people, each) && !isCleared(erasing, each);
  const declared = having("fits").filter((each) => isLink(each) || typeColumnOf(each) || goesByName(each));
  // Text beside a numeric key, as in `flickr_user_id`, is more likely another system's id.
  const isOurs = (each: Lookalike): boolean => isNamedAfter(people, each) || typeColumnOf(each) !== undefined;
  const cast = having("casts").filter(isOurs);

  const [byKey, blocking] = [
    links.filter(({ key }) => key?.onDelete !== "restrict"),
    links.filter(({ key }) => key?.onDelete === "restrict"),
  ];
  const facts = factsFor(
    [...declared, ...cast, ...below.filter(isLink)],
    [
      ...having("never"),
      ...having("casts").filter((each) => !isOurs(each)),
      ...below.filter((each) => !isLink(each)),
      ...references.filter(({ behind }) => behind),
    ],
  );
  const lineFor = (each: Reference): string => actionFor(erasing, each);
  const clearsFirst = (a: string, b: string): number =>
    Number(a.startsWith("- { delete")) - Number(b.startsWith("- { delete"));

  const actions = [
    ...section(
      "These rows only mention the person, so they stay and lose the link",
      blocking.filter((each) => isCleared(erasing, each)).map(lineFor),
    ),
    ...section(
      'DECIDE: named like a link, with no foreign key. Where one means something else, list it under "tables" as unrelated',
      [
        ...having("fits").filter((each) => !declared.some((other) => isSameColumn(other, each))),
        ...cast.filter((each) => isCleared(erasing, each) && !typeColumnOf(each)),
      ]
        .map(lineFor)
        .sort(clearsFirst),
    ),
    ...section(
      "DECIDE: the last delete takes these rows. To keep some, hand them to a placeholder with set, or retain them",
      blocking.filter((each) => !isCleared(erasing, each)).map((each) => `#   ${labelOf(each)}`),
    ),
    ...section(
      "Foreign keys that the delete follows by itself. A cascade takes all that hangs on those rows, other people's too",
      byKey.map((each) => `#   ${labelOf(each)}: on delete ${each.key?.onDelete}`),
    ),
    "# To keep the row itself, overwrite it with set instead. Each foreign key then needs an action.",
    "- delete: { with: all }",
  ];
  const contacts = contactsOf(people).map(flowScalar);

  const lines = [
    HEADER,
    ...(zone
      ? [
          "# The zone of timestamps that have none. If the application stores UTC in them, write UTC.",
          `timezone: ${ianaNameOf(zone) ?? "UTC"}`,
        ]
      : []),
    ...(facts.length > 0
      ? [
          "tables:",
          ...indented(
            2,
            section(
              "DECIDE: named like a link, with no foreign key. The rows of a belongsTo go, and an unrelated column is not looked at",
              facts,
            ),
          ),
        ]
      : []),
    "policies:",
    `  ${policy}:`,
    ...indented(4, [
      `table: ${flowScalar(displayName(people))}`,
      "onRequest: true",
      contacts.length > 0
        ? `identifiers: [${contacts.join(", ")}]   # DECIDE: add any other column that --search should look for`
        : "# identifiers: [email]   # the columns that --search looks for",
      "actions:",
      ...indented(2, actions),
    ]),
  ];
  return `${lines.join("\n")}\n`;
}

const section = (title: string, lines: string[]): string[] =>
  lines.length > 0 ? [`# ${title}:`, ...lines] : [];

const indented = (spaces: number, lines: string[]): string[] =>
  lines.map((line) => " ".repeat(spaces) + line);
