import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import { flowScalar } from "../policy/scalar.ts";
import type { Column, ForeignKey, JoinTest, Side, Table } from "../postgres/catalog/catalog.ts";
import { columnsNamed } from "../postgres/catalog/catalog.ts";
import { all, cast, column, name } from "../postgres/sql.ts";
import type { Pair } from "./rule.ts";

/* The conditions by which two rows join, for any aliases. */

/** `theirs` are the child's columns. */
export const pairsOf = ({ childColumns, parentColumns, temporal, declared }: ForeignKey): Pair[] =>
  childColumns.map((theirs, index) => {
    const pair = {
      theirs,
      ours: parentColumns[index] ?? theirs,
      oursAs: declared?.casts[index],
      isPeriod: temporal && index === childColumns.length - 1,
    };
    return declared?.tests[index] ? { ...pair, custom: declared.tests[index] } : pair;
  });

export const sideOf = (alias: string, name: string, type?: string): SQL =>
  type ? cast(column(alias, name), type) : column(alias, name);

export const matching = (pairs: Pair[], their: string, our: string): SQL =>
  all(
    pairs.map(
      ({ theirs, ours, theirsAs, oursAs, isPeriod, custom }) =>
        custom?.test(their, our) ??
        sql`${sideOf(their, theirs, theirsAs)} ${sql.raw(isPeriod ? "&&" : "=")} ${sideOf(our, ours, oursAs)}`,
    ),
  );

/** They join by equal values alone, so one side can be looked up in a list of the other's. */
export const areEqualities = (pairs: Pair[]): boolean =>
  pairs.every(({ isPeriod, custom }) => !isPeriod && !custom);

export const columnsOn = (side: "theirs" | "ours", pairs: Pair[]): string[] => [
  ...new Set(pairs.flatMap((pair) => pair.custom?.[side] ?? pair[side])),
];

export const reversed = ({ theirs, ours, oursAs, isPeriod, custom }: Pair): Pair => ({
  theirs: ours,
  ours: theirs,
  theirsAs: oursAs,
  isPeriod,
  custom: custom && {
    ...custom,
    theirs: custom.ours,
    ours: custom.theirs,
    sides: custom.sides && [custom.sides[1], custom.sides[0]],
    test: (their, our) => custom.test(our, their),
  },
});

export const customPair = (custom: JoinTest): Pair => ({
  theirs: custom.theirs[0] ?? "",
  ours: custom.ours[0] ?? "",
  custom,
});

export const columnSide = ({ name, baseType }: Column): Side => ({
  text: name,
  columns: [name],
  type: baseType,
  on: (alias) => column(alias, name),
});

export const isColumn = ({ text, columns }: Side): boolean => text === columns[0];

export const isArray = ({ type }: Side): boolean => type.startsWith("_");

/** An array matches by its elements, and a uuid that is kept as text in either letter case. Undefined for any other types. */
export function specialTest(theirs: Side, ours: Side): JoinTest | undefined {
  const holds = (array: Side, element: Side, a: SQL, b: SQL): SQL => {
    // Only the first form can use a GIN index, and it needs the very same type.
    if (array.type === `_${element.type}`) return sql`${a} @> array[${b}]`;
    return /^_(text|varchar)$/.test(array.type) ? sql`${b}::text = any(${a})` : sql`${b} = any(${a})`;
  };
  const spells = (a: SQL, b: SQL): SQL =>
    sql`lower(${a}) = ${b}::text and ${a} in (${b}::text, upper(${b}::text))`;

  let test: ((a: SQL, b: SQL) => SQL) | undefined;
  if (isArray(theirs) && isArray(ours)) test = (a, b) => sql`${a} && ${b}`;
  else if (isArray(theirs)) test = (a, b) => holds(theirs, ours, a, b);
  else if (isArray(ours))
    test = (a, b) =>
      /^_(text|varchar)$/.test(ours.type) && theirs.type !== "text"
        ? sql`${a}::text = any(${b})`
        : sql`${a} = any(${b})`;
  else if (/^(text|varchar)$/.test(theirs.type) && ours.type === "uuid") test = spells;
  return test && testOf(theirs, ours, test);
}

export const testOf = (
  theirs: Side,
  ours: Side,
  test = (a: SQL, b: SQL): SQL => sql`${a} = ${b}`,
): JoinTest => ({
  text: `${theirs.text} = ${ours.text}`,
  theirs: theirs.columns,
  ours: ours.columns,
  sides: [theirs, ours],
  test: (their, our) => test(theirs.on(their), ours.on(our)),
});

/** `rows` is a table. The planner sees through this, so an index that the filter can use still serves. */
export const filtered = (rows: SQL, alias: string, filter?: SQL): SQL =>
  sql`${filter ? sql`(select tableoid, ctid, * from ${rows} where ${filter})` : rows} as ${name(alias)}`;

export const joinText = (pairs: Pair[]): string =>
  `join: { ${pairs.map(({ theirs, ours }) => `${flowScalar(theirs)}: ${flowScalar(ours)}`).join(", ")} }`;

/** Several of our rows can match one of theirs, whatever is unique. */
export const mayMatchSeveral = (child: Table, pairs: Pair[]): boolean =>
  pairs.some(
    ({ custom, oursAs }) =>
      custom &&
      (!oursAs || columnsNamed(child, custom.theirs).some(({ baseType }) => baseType.startsWith("_"))),
  );
