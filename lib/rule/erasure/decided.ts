import { formatNumber, inWords } from "../../core/words.ts";
import { displayName, overlaps, type Table } from "../../postgres/catalog/catalog.ts";
import { BindError, type Binder } from "../binder.ts";
import type { Link } from "../family/links.ts";
import { deletes, restricts } from "../family/links.ts";
import type { Reference } from "../family/lookalikes.ts";
import { isUnrelated, referencesTo } from "../family/lookalikes.ts";
import { columnsOn } from "../pairs.ts";
import { isDatabaseStep, linksOf, type Pair, type Rule, removesRows, stepsOn } from "../rule.ts";
import { retainsOf } from "./person.ts";
import type { Erasing } from "./suggest.ts";
import { actionFor, factsFor, fitOf, labelOf } from "./suggest.ts";

/* An erasure is only as good as the list of places where it looks, so a policy must say something of each. */

const MOST_NAMED = 4;

/** Refuses a policy that leaves a link or a lookalike undecided, or that both retains rows and takes their parent. */
export async function requireDecided(binder: Binder, rule: Rule): Promise<void> {
  const { tx, catalog, graph, table: people, part } = binder;
  const references = await referencesTo(tx, catalog, graph, people, rule.policy.identifiers ?? []);
  const erasing = { people, graph, references };

  for (const { join, index } of removesRows({ steps: stepsOn(rule) }) ? retainsOf(rule) : []) {
    const holding = references.find(
      (each) => each.key && !each.key.declared && !each.key.onDelete.startsWith("set") && follows(join, each),
    );
    await part(["actions", index], () => {
      if (holding) throw cannotRetain(people, holding);
    });
  }

  const undecided = references.filter((each) => !isDecided(rule, each));
  const lookalikes = undecided.filter(({ key }) => !key);
  const kinds: [Reference[], typeof undecidedLinks][] = [
    [undecided.filter(({ key }) => key), undecidedLinks],
    [lookalikes.filter((each) => fitOf(erasing, each) === "fits"), undecidedLookalikes],
    [lookalikes.filter((each) => fitOf(erasing, each) !== "fits"), lookalikesOfOtherTypes],
  ];
  for (const [some, refusal] of kinds) {
    await part(["actions"], () => {
      if (some.length > 0) throw refusal(erasing, some);
    });
  }

  // A row that the erasure deletes or blanks can be referred to without a key as well.
  const below: Lookalike[] = [];
  const further = new Set(
    linksOf({ steps: stepsOn(rule) }).flatMap((link) =>
      isTheirs(link) && !overlaps(link.child, people) ? link.child : [],
    ),
  );
  for (const parent of further) {
    const found = (await referencesTo(tx, catalog, graph, parent)).filter(
      (each) =>
        !each.key &&
        !isUnrelated(graph, each) &&
        !isNamedBy(rule, each) &&
        !references.some((own) => isSameColumn(own, each)),
    );
    below.push(...found.map((each) => ({ ...each, parent })));
  }
  await part(["actions"], () => refuseLookalikes(below, "an erasure would leave those rows behind"));
}

/** The rows are the person's, and not ones that only mention them. */
const isTheirs = (link: Link): boolean =>
  deletes(link) ||
  (link.effect === "write" && !columnsOn("theirs", link.pairs).some((each) => link.writes.includes(each)));

export const isSameColumn = (a: Reference, b: Reference): boolean =>
  a.table === b.table && a.pairs.at(-1)?.theirs === b.pairs.at(-1)?.theirs;

/** A column that is named like a link to `parent`. */
export type Lookalike = Reference & { parent: Table };

export function refuseLookalikes(undecided: Lookalike[], consequence: string): void {
  if (undecided.length === 0) return;
  const parents = [...new Set(undecided.map(({ parent }) => `"${displayName(parent)}"`))];
  const isLink = (each: Lookalike): boolean => fitOf({ people: each.parent }, each) !== "never";
  throw new BindError(
    `${subjectOf(undecided, "is named like a link", "are named like links")} to ${parents.length > MOST_NAMED ? `${parents.length} tables` : inWords(parents, "or")} ` +
      `but without a foreign key, so ${consequence}. Say under "tables" what each is: a belongsTo if it is a link, and otherwise unrelated.`,
    factsFor(
      undecided.filter(isLink),
      undecided.filter((each) => !isLink(each)),
    ).join("\n"),
  );
}

/** `with: all` promises to take all that hangs on a row, so a column that only looks like a link must be decided too. */
export async function requireLookalikesDecided(binder: Binder, rule: Rule): Promise<void> {
  const { tx, catalog, graph, table, part } = binder;
  const step = rule.steps.filter(isDatabaseStep).find(({ takesAll, action }) => takesAll && !action.related);
  if (!step) return;
  const references = await referencesTo(tx, catalog, graph, table);
  const undecided = references
    .filter((each) => !each.key && !isDecided(rule, each))
    .map((each) => ({ ...each, parent: table }));
  await part(step.path ?? [], () => refuseLookalikes(undecided, "with: all would leave those rows behind"));
}

const follows = (way: { table: Table; pairs: Pair[] }, { table, pairs, key }: Reference): boolean =>
  (way.table === table || way.table.descendants.includes(table.oid)) &&
  (key ? pairs : pairs.slice(-1)).every(({ theirs, ours }) =>
    way.pairs.some((pair) => columnsOn("theirs", [pair]).includes(theirs) && (!key || pair.ours === ours)),
  );

/** An action that deletes, overwrites or retains rows joins by these columns. An outside action decides nothing. */
function isNamedBy(rule: Rule, reference: Reference): boolean {
  const steps = stepsOn(rule).filter(isDatabaseStep);
  const joins = [
    ...steps.flatMap(({ related, deletesRelated }) => (related ?? deletesRelated)?.join ?? []),
    ...retainsOf(rule).map(({ join }) => join),
  ];
  return joins.some((join) => follows(join, reference));
}

function isDecided(rule: Rule, reference: Reference): boolean {
  const { key, behind } = reference;
  const links = linksOf({ steps: stepsOn(rule) }).filter(({ on }) => on === "delete");
  const isFollowed = (link: Link): boolean => !restricts(link) || link.key?.onDelete === "cascade";
  if (isNamedBy(rule, reference)) return true;
  if (key) return links.some((link) => link.key === key && link.causes.includes(0) && isFollowed(link));

  const isCovered = links.some(
    (link) => link.key?.name === behind?.name && link.key?.child === behind?.child && isFollowed(link),
  );
  return (
    isUnrelated(rule.graph, reference) ||
    (behind !== undefined &&
      (isCovered || retainsOf(rule).some(({ join }) => join.table.oid === behind.parent)))
  );
}

/** The subject of a sentence, and the one of two verbs that goes with it. */
function subjectOf(references: Reference[], one: string, many: string): string {
  const labels = [...new Set(references.map(labelOf))];
  const named =
    labels.length > MOST_NAMED
      ? [...labels.slice(0, MOST_NAMED - 1), `${formatNumber(labels.length - MOST_NAMED + 1)} more`]
      : labels;
  return `${inWords(named, "and")} ${labels.length === 1 ? one : many}`;
}

const actionsFor = (erasing: Erasing, references: Reference[]): string[] => [
  ...new Set(references.map((each) => actionFor(erasing, each))),
];

const PASTE = "Put these first among the actions. They are guesses, so read each:";
const CHOICES =
  "# delete takes the rows, set: { column: null } keeps them without that value, and retain: REASON leaves them as they are.";

function undecidedLinks(erasing: Erasing, links: Reference[]): BindError {
  return new BindError(
    `${subjectOf(links, "refers", "refer")} to "${displayName(erasing.people)}", and this policy does not say ` +
      `what an erasure does with those rows. ${PASTE}`,
    [...actionsFor(erasing, links), CHOICES].join("\n"),
  );
}

function undecidedLookalikes(erasing: Erasing, lookalikes: Reference[]): BindError {
  const { people } = erasing;
  return new BindError(
    `${subjectOf(lookalikes, "is named like a link", "are named like links")} to "${displayName(people)}" but without ` +
      `a foreign key, so an erasure would leave those rows behind. ${PASTE}`,
    [
      ...actionsFor(erasing, lookalikes),
      '# Where a column means something else, say so under "tables" instead:',
      ...factsFor([], lookalikes).map((line) => `# ${line}`),
    ].join("\n"),
  );
}

function lookalikesOfOtherTypes(erasing: Erasing, lookalikes: Reference[]): BindError {
  const having = (fit: string): Reference[] => lookalikes.filter((each) => fitOf(erasing, each) === fit);
  return new BindError(
    `${subjectOf(lookalikes, "is named like a link", "are named like links")} to "${displayName(erasing.people)}" but ` +
      'of another type, or lacks a part of its key. Say under "tables" what each is: a belongsTo if it refers to a person, and otherwise unrelated.',
    factsFor(
      having("casts").map((each) => ({ ...each, parent: erasing.people })),
      having("never"),
    ).join("\n"),
  );
}

function cannotRetain(people: Table, reference: Reference): BindError {
  const effect =
    reference.key?.onDelete === "cascade" ? "would take these rows with it" : "would be blocked by them";
  return new BindError(
    `${labelOf(reference)} has the foreign key "${reference.key?.name}", so the delete of the row of "${displayName(people)}" ` +
      `${effect}. To retain them, overwrite that row with set instead of deleting it, or make the key ON DELETE SET NULL.`,
  );
}
