import { sql } from "drizzle-orm";
import { sum } from "../../core/lists.ts";
import { flowScalar } from "../../policy/scalar.ts";
import { columnsNamed, type Table } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { aliased, all, column, text } from "../../postgres/sql.ts";
import { columnOf } from "../../rule/binder.ts";
import { hangsOn } from "../../rule/erasure/person.ts";
import { anyKeeps, keepsOn } from "../../rule/family/graph.ts";
import { deletes, type Link } from "../../rule/family/links.ts";
import { isContact } from "../../rule/family/lookalikes.ts";
import { customPair, matching } from "../../rule/pairs.ts";
import { linksOf, type Pair, stepsOn } from "../../rule/rule.ts";
import type { Copies } from "../../saved/copies.ts";
import { countEach, everywhere } from "./staying.ts";
import { personOf, retainedOf, type Tracing } from "./trails.ts";

/*
 * A join by an email misses the rows in which somebody typed it with a capital. They are very likely the person's, but
 * only the file can say so. So they are not erased, and they keep the request open.
 */

/** For each link by an identifier: how many rows, live or saved, it misses, and the line that would join them. */
export async function inOtherCase(
  tx: Transaction,
  tracing: Tracing,
  copies: Copies[],
): Promise<{ table: Table; rows: number; join: string }[]> {
  const { rule, marks } = tracing;
  const identifiers = (rule.policy.identifiers ?? []).map((each) => columnOf(rule.table, each)?.name);
  const isByContact = ({ ours, oursAs, custom }: Pair): boolean =>
    !custom &&
    !oursAs &&
    (identifiers.includes(ours) || isContact(ours)) &&
    columnsNamed(rule.table, [ours]).some(({ baseType }) => ["text", "varchar"].includes(baseType));
  const isLoose = (link: Link): boolean =>
    link.causes.includes(0) &&
    !link.key?.enforced &&
    (deletes(link) || link.effect === "write") &&
    link.pairs.some(isByContact);

  const people = marks.rowsOf(personOf(tracing));

  const found = [];
  for (const { child: table, pairs, filter } of linksOf({ steps: stepsOn(rule) }).filter(isLoose)) {
    const isMissed = all([
      hangsOn(
        table,
        pairs.map((pair) => (isByContact(pair) ? ignoringCase(pair) : pair)),
        people,
      ),
      sql`not ${hangsOn(table, pairs, people)}`,
      // Spelt just so, it is another person's.
      sql`not exists (select from ${aliased(rule.table, "_other")} where ${matching(pairs, table.name, "_other")})`,
      sql`not ${anyKeeps(keepsOn(retainedOf(tracing), table))}`,
      filter,
    ]);
    const rows = sum(await countEach(tx, everywhere(table, isMissed, copies)));
    if (rows === 0) continue;
    const sides = await Promise.all(
      pairs.map(async (pair) => {
        const [{ theirs, ours } = pair] = isByContact(pair) ? await lowered(tx, pair) : [];
        return `{ theirs: ${flowScalar(theirs)}, ours: ${flowScalar(ours)} }`;
      }),
    );
    found.push({ table, rows, join: `join: [${sides.join(", ")}]` });
  }
  return found;
}

/** The server knows which names need quotes, such as `to`. */
const lowered = (tx: Transaction, { theirs, ours }: Pair): Promise<Pair[]> =>
  tx.rows(
    sql`select format('lower(%I)', ${text(theirs)}) as theirs, format('lower(%I)', ${text(ours)}) as ours`,
  );

const ignoringCase = ({ theirs, ours }: Pair): Pair =>
  customPair({
    text: `${theirs} = ${ours}`,
    theirs: [theirs],
    ours: [ours],
    test: (their, our) => sql`lower(${column(their, theirs)}::text) = lower(${column(our, ours)})`,
  });
