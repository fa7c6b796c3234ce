import { refused } from "../../core/errors.ts";
import { flowScalar } from "../../policy/scalar.ts";
import { type Catalog, displayName, readCatalog, type Table } from "../../postgres/catalog/catalog.ts";
import type { Database } from "../../postgres/client/database.ts";
import { BindError, findTable } from "../../rule/binder.ts";
import type { Erasing } from "../../rule/erasure/suggest.ts";
import { actionFor, factsFor, fitOf, labelOf } from "../../rule/erasure/suggest.ts";
import { emptyGraph } from "../../rule/family/graph.ts";
import { referencesTo } from "../../rule/family/lookalikes.ts";
import { nameFor } from "./init.ts";

export interface ErasureDraft {
  policy: string;
  table: string;
  /** A whole policy file, whose parts can also be pasted into another. */
  text: string;
}

const HEADER = `# Erases one row on request: pg-retention erase KEY. An erasure cannot be undone, and these lines are guesses.
# Read each, then try them on a real key with: pg-retention plan --key KEY
#
#   delete                   takes the rows, and with "with: all" whatever hangs on them
#   set: { column: null }    keeps the rows, with every value but that one
#   retain: REASON           leaves the rows as they are, and says so on the receipt`;

/** A policy that has a line for every link and lookalike into the table. */
export function initErasure(database: Database, wanted: string): Promise<ErasureDraft> {
  return database.transaction(
    async (tx) => {
      const catalog = await readCatalog(tx);
      const people = await tableOfPeople(catalog, wanted);
      const graph = emptyGraph();
      const references = await referencesTo(tx, catalog, graph, people);
      const policy = `erase-${nameFor(people.name).slice(0, 57)}`;
      return { policy, table: displayName(people), text: textOf(policy, { people, graph, references }) };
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

function textOf(policy: string, erasing: Erasing): string {
  const { people, references } = erasing;
  const having = (fit: string) => references.filter((each) => fitOf(erasing, each) === fit);
  const automatic = references.filter(({ key }) => key && key.onDelete !== "restrict");
  const decided = references.filter((each) => !automatic.includes(each) && fitOf(erasing, each) !== "never");
  const facts = factsFor(people, having("casts"), having("never"));

  const actions = [
    ...section(
      "Foreign keys that would block the delete",
      decided.filter(({ key }) => key).map((each) => `${actionFor(erasing, each)} # ${labelOf(each)}`),
    ),
    ...section(
      'Named like a link, with no foreign key. Where one means something else, list it under "tables" as unrelated',
      decided.filter(({ key }) => !key).map((each) => actionFor(erasing, each)),
    ),
    ...section(
      "Foreign keys that the delete follows by itself",
      automatic.map((each) => `#   ${labelOf(each)}: on delete ${each.key?.onDelete}`),
    ),
    "# To keep the row itself, overwrite it with set instead. Each foreign key then needs an action.",
    "- delete: { with: all }",
  ];
  const lines = [
    HEADER,
    ...(facts.length > 0
      ? [
          "tables:",
          ...indented(
            2,
            section(
              "Named like a link, and of another type. An erasure does not look in a column that is unrelated",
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
