import { formatNumber, inWords } from "../../core/words.ts";
import { displayName, overlaps, type Table } from "../../postgres/catalog/catalog.ts";
import { BindError, type Binder } from "../binder.ts";
import { restricts } from "../family/links.ts";
import type { Reference } from "../family/lookalikes.ts";
import { referencesTo } from "../family/lookalikes.ts";
import { isDatabaseStep, type Pair, type Rule, relatedJoin, removesRows, stepsOn } from "../rule.ts";
import { retainsOf } from "./person.ts";
import type { Erasing } from "./suggest.ts";
import { actionFor, factsFor, fitOf, labelOf } from "./suggest.ts";

/* An erasure is only as good as the list of places where it looks, so a policy must say something of each. */

const MOST_NAMED = 4;

/** Refuses a policy that leaves a link or a lookalike undecided, or that both retains rows and takes their parent. */
export async function requireDecided(binder: Binder, rule: Rule): Promise<void> {
  const { tx, catalog, graph, table: people, part } = binder;
  const references = await referencesTo(tx, catalog, graph, people);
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
}

/** `with: all` promises to take all that hangs on a row, so a column that only looks like a link must be decided too. */
export async function requireLookalikesDecided(binder: Binder, rule: Rule): Promise<void> {
  const { tx, catalog, graph, table, part } = binder;
  const step = rule.steps.filter(isDatabaseStep).find(({ takesAll, action }) => takesAll && !action.related);
  if (!step) return;
  const references = await referencesTo(tx, catalog, graph, table);
  const undecided = references.filter((each) => !each.key && !isDecided(rule, each));
  const isLink = (each: Reference): boolean => fitOf({ people: table, graph, references }, each) !== "never";
  await part(step.path ?? [], () => {
    if (undecided.length === 0) return;
    throw new BindError(
      `${subjectOf(undecided, "is named like a link", "are named like links")} to "${displayName(table)}" but without a foreign key, ` +
        'so with: all would leave those rows behind. Say under "tables" what each is: a belongsTo if it is a link, and otherwise unrelated.',
      factsFor(
        table,
        undecided.filter(isLink),
        undecided.filter((each) => !isLink(each)),
      ).join("\n"),
    );
  });
}

const follows = (way: { table: Table; pairs: Pair[] }, { table, pairs, key }: Reference): boolean =>
  (way.table === table || way.table.descendants.includes(table.oid)) &&
  (key ? pairs : pairs.slice(-1)).every(({ theirs, ours }) =>
    way.pairs.some((pair) => pair.theirs === theirs && (!key || pair.ours === ours)),
  );

function isDecided(rule: Rule, reference: Reference): boolean {
  const { table, key, pairs } = reference;
  const steps = stepsOn(rule);
  const links = steps.filter(isDatabaseStep).flatMap(({ family }) => family?.links ?? []);
  const related = [
    ...steps.flatMap((step) => relatedJoin(step) ?? []),
    ...links.filter((link) => !link.key).map((link) => ({ table: link.child, pairs: link.pairs })),
    ...retainsOf(rule).map(({ join }) => join),
  ];
  if (related.some((way) => follows(way, reference))) return true;
  if (!key)
    return rule.graph.unrelated.some(
      (each) => overlaps(each.table, table) && each.column === pairs.at(-1)?.theirs,
    );
  return links.some(
    (link) =>
      link.key === key &&
      link.on === "delete" &&
      link.causes.includes(0) &&
      (!restricts(link) || key.onDelete === "cascade"),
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
      ...factsFor(people, [], lookalikes).map((line) => `# ${line}`),
    ].join("\n"),
  );
}

function lookalikesOfOtherTypes(erasing: Erasing, lookalikes: Reference[]): BindError {
  const having = (fit: string): Reference[] => lookalikes.filter((each) => fitOf(erasing, each) === fit);
  return new BindError(
    `${subjectOf(lookalikes, "is named like a link", "are named like links")} to "${displayName(erasing.people)}" but ` +
      'of another type. Say under "tables" what each is: a belongsTo if it refers to a person, and otherwise unrelated.',
    factsFor(erasing.people, having("casts"), having("never")).join("\n"),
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
