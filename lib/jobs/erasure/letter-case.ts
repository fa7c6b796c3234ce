import { type SQL, sql } from "drizzle-orm";
import { sum } from "../../core/lists.ts";
import { flowScalar } from "../../policy/scalar.ts";
import { columnsNamed, overlaps, type Side, type Table } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { aliased, all, text } from "../../postgres/sql.ts";
import { columnOf } from "../../rule/binder.ts";
import { hangsOn } from "../../rule/erasure/person.ts";
import { anyKeeps, keepsOn } from "../../rule/family/graph.ts";
import { deletes, type Link } from "../../rule/family/links.ts";
import { isContact } from "../../rule/family/lookalikes.ts";
import { columnSide, customPair, isArray, isColumn, testOf } from "../../rule/pairs.ts";
import { linksOf, type Pair, type Rule, stepsOn } from "../../rule/rule.ts";
import type { Copies } from "../../saved/copies.ts";
import { countEach, otherPeople } from "./staying.ts";
import { personOf, retainedOf, type Tracing } from "./trails.ts";

/*
 * A join by an email misses the rows in which somebody typed it with a capital. They are very likely the person's, but
 * only the file can say so. So they are not erased, and they keep the request open.
 */

/** One pair of a link. `isByContact`: our side is a column of text that identifies a person. */
interface Sides {
  pair: Pair;
  theirs: Side;
  ours: Side;
  isByContact: boolean;
}

/** For each link by an identifier: how many rows, live or saved, it misses, and the line that would join them. */
export async function inOtherCase(
  tx: Transaction,
  tracing: Tracing,
  copies: Copies[],
): Promise<{ table: Table; rows: number; join: string }[]> {
  const { rule, marks } = tracing;
  const person = marks.rowsOf(personOf(tracing));
  const isByValue = (link: Link): boolean =>
    link.causes.includes(0) && !link.key?.enforced && (deletes(link) || link.effect === "write");

  const found = [];
  for (const link of linksOf({ steps: stepsOn(rule) }).filter(isByValue)) {
    const { child: table, pairs, filter } = link;
    const sides = pairs.flatMap((pair) => sidesOf(rule, table, pair));
    if (sides.length < pairs.length || !sides.some(({ isByContact }) => isByContact)) continue;
    const inAnyCase = sides.map((each) => (each.isByContact ? ignoringCase(each) : each.pair));
    const isMissed = all([
      hangsOn(table, inAnyCase, person),
      sql`not ${hangsOn(table, pairs, person)}`,
      sql`not ${hangsOn(table, inAnyCase, otherPeople(tracing))}`,
      sql`not ${anyKeeps(keepsOn(retainedOf(tracing), table))}`,
      filter,
    ]);
    const saved = copies.filter((each) => each.table && overlaps(each.table, table));
    const places = [
      sql`${aliased(table)} where ${isMissed}`,
      ...saved.map((each) => each.matching(table, isMissed)),
    ];
    const rows = sum(await countEach(tx, places));
    if (rows === 0) continue;
    const written = await Promise.all(sides.map((each) => asYaml(tx, each)));
    found.push({ table, rows, join: `join: [${written.join(", ")}]` });
  }
  return found;
}

/** Nothing for a join through other tables. */
function sidesOf({ table: people, policy }: Rule, table: Table, pair: Pair): Sides[] {
  const [theirs, ours] = pair.custom
    ? (pair.custom.sides ?? [])
    : [...columnsNamed(table, [pair.theirs]), ...columnsNamed(people, [pair.ours])].map(columnSide);
  if (!theirs || !ours) return [];
  const isText = ({ type }: Side): boolean => /^_?(text|varchar|citext|bpchar)$/.test(type);
  const identifies =
    isContact(ours.text) ||
    (policy.identifiers ?? []).some((each) => columnOf(people, each)?.name === ours.text);
  const isByContact = isColumn(ours) && identifies && isText(ours) && !isArray(ours) && isText(theirs);
  return [{ pair, theirs, ours, isByContact }];
}

const ignoringCase = ({ theirs, ours }: Sides): Pair =>
  customPair(
    testOf(
      theirs,
      ours,
      (their, our): SQL =>
        isArray(theirs)
          ? sql`lower(${our}::text) = any(lower(${their}::text)::text[])`
          : sql`lower(${their}::text) = lower(${our}::text)`,
    ),
  );

async function asYaml(tx: Transaction, { theirs, ours, isByContact }: Sides): Promise<string> {
  async function written(side: Side): Promise<string> {
    if (!isByContact) return flowScalar(side.text);
    // The server knows which names need quotes, such as `to`.
    const [column] = isColumn(side)
      ? await tx.rows<{ name: string }>(sql`select quote_ident(${text(side.text)}) as name`)
      : [];
    const value = column?.name ?? `(${side.text})`;
    return flowScalar(isArray(side) ? `lower(${value}::text)::text[]` : `lower(${value})`);
  }
  return `{ theirs: ${await written(theirs)}, ours: ${await written(ours)} }`;
}
