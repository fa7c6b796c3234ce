import { isObject, refused } from "../../core/errors.ts";
import { oneLine } from "../../core/words.ts";
import type { Reference, Relation } from "../types.ts";

interface Token {
  kind: "word" | "quotedName" | "constant" | "parameter" | "symbol";
  /** Words are in lower case, and names without their quotes. */
  text: string;
  start: number;
  end: number;
}

/**
 * Returns SQL that cannot reach beyond the parentheses it will be put in, without any final semicolon.
 * Whether it means anything is for PostgreSQL to say.
 */
export function parseFragment(sql: string): string {
  if (sql.includes("\0")) throw refused("has a NUL character.");
  const tokens = scan(sql);
  let end = sql.length;
  while (isSymbol(tokens.at(-1), ";")) end = tokens.pop()?.start ?? end;
  if (tokens.length === 0) throw refused("is empty.");

  let depth = 0;
  for (const token of tokens) {
    if (token.kind === "parameter") throw refused(`has the parameter ${token.text}, which nothing fills.`);
    if (token.kind === "word" && /[\u00a0\u2018\u2019\u201c\u201d]/.test(token.text)) {
      throw refused("has a no-break space or a curly quote, which PostgreSQL would take for part of a name.");
    }
    if (isSymbol(token, ";")) throw refused('has a ";" inside it. Only one expression or query fits here.');
    if (isSymbol(token, "(")) depth++;
    if (isSymbol(token, ")") && --depth < 0) throw refused('has a ")" that closes nothing.');
  }
  if (depth > 0) throw refused('has a "(" that is never closed.');
  return sql.slice(0, end).trim();
}

export function hasSubquery(sql: string): boolean {
  return scan(sql).some(({ kind, text }) => kind === "word" && (text === "select" || text === "table"));
}

/** Every name that could be a column or its table, once, spelt as PostgreSQL would look it up. */
export const namesIn = (sql: string): string[] => [
  ...new Set(
    scan(sql)
      .filter(isName)
      .map(({ text }) => text),
  ),
];

function isName({ kind, text }: Token, index: number, tokens: Token[]): boolean {
  const before = tokens[index - 1];
  const isType = isSymbol(before, "::") || (before?.kind === "word" && before.text === "as");
  if (isType || isSymbol(tokens[index + 1], "(")) return false;
  return kind === "quotedName" || (kind === "word" && (!RESERVED.has(text) || isSymbol(before, ".")));
}

/** The reserved words that expressions use. None can be a bare column name. */
const RESERVED = new Set(
  `all and any array as asc case collate current_date current_timestamp current_user desc distinct else end
   false from group having ilike in is join like limit not null on or order select similar table then true
   union using when where with`.split(/\s+/),
);

const isSymbol = (token: Token | undefined, text: string) => token?.kind === "symbol" && token.text === text;

const LETTER = String.raw`a-z_\u0080-\uffff`;

/** PostgreSQL's lexical rules, in order. The first that matches wins. */
const RULES: [Token["kind"] | "space" | "comment" | "unclosed", RegExp][] = [
  ["space", /[ \t\n\r\f\v]+|--[^\n\r]*/y],
  ["comment", /\/\*/y],
  ["constant", /e'(?:[^'\\]|\\.|'')*'(?!')|'(?:[^']|'')*'(?!')|(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?/isy],
  ["constant", new RegExp(String.raw`(\$(?:[${LETTER}A-Z][${LETTER}A-Z\d]*)?\$).*?\1`, "sy")],
  ["quotedName", /"(?:[^"]|"")*"(?!")/y],
  ["parameter", /\$\d+/y],
  ["unclosed", /e?'|"|\$/iy],
  ["word", new RegExp(String.raw`[${LETTER}][${LETTER}\d$]*`, "iy")],
  ["symbol", /::|./sy],
];

function scan(sql: string): Token[] {
  const tokens: Token[] = [];
  for (let start = 0; start < sql.length; ) {
    for (const [kind, pattern] of RULES) {
      pattern.lastIndex = start;
      const text = pattern.exec(sql)?.[0];
      if (text === undefined) continue;
      if (kind === "unclosed") throw refused(`has a quote (${text}) that is never closed.`);
      if (kind !== "space" && kind !== "comment")
        tokens.push({ kind, text: spell(kind, text), start, end: start + text.length });
      start = kind === "comment" ? endOfComment(sql, start) : start + text.length;
      break;
    }
  }
  return tokens;
}

function spell(kind: Token["kind"], text: string): string {
  if (kind === "quotedName") return text.slice(1, -1).replaceAll('""', '"');
  return kind === "word" ? text.replace(/[A-Z]+/g, (capitals) => capitals.toLowerCase()) : text;
}

/** Block comments nest, which no regular expression can follow. */
function endOfComment(sql: string, start: number): number {
  let depth = 0;
  for (const mark of sql.slice(start).matchAll(/\/\*|\*\//g)) {
    depth += mark[0] === "/*" ? 1 : -1;
    if (depth === 0) return start + mark.index + 2;
  }
  throw refused("has a /* comment that is never closed.");
}

export const describeReference = (from: Reference): string =>
  "column" in from ? from.column : oneLine(from.sql);

export const describeRelated = ({ table, through, where }: Relation): string =>
  `${table}${through ? ` through ${through.map((each) => each.table).join(", ")}` : ""}${where ? ` (${oneLine(where)})` : ""}`;

/** The keys under which a parsed policy holds SQL, and those under which it maps columns to SQL. */
const SQL_KEYS = ["where", "sql", "query", "tenant", "theirs", "ours"];
const SQL_MAPS = ["columns", "by", "sum", "min", "max"];

/** A copy of some part of a parsed policy, with all its SQL rewritten. */
export function mapSql<Part>(part: Part, rewrite: (sql: string) => string, isMap = false): Part {
  if (Array.isArray(part)) return part.map((item) => mapSql(item, rewrite)) as Part;
  if (!isObject(part)) return part;
  const entries = Object.entries(part).map(([key, value]) => {
    if (typeof value === "string") return [key, isMap || SQL_KEYS.includes(key) ? rewrite(value) : value];
    return [
      key,
      key === "join" && !Array.isArray(value) ? value : mapSql(value, rewrite, SQL_MAPS.includes(key)),
    ];
  });
  return { ...part, ...Object.fromEntries(entries) };
}

/** All the SQL in some part of a parsed policy. */
export function sqlIn(part: unknown): string[] {
  const found: string[] = [];
  mapSql(part, (sql) => {
    found.push(sql);
    return sql;
  });
  return found;
}

/** The names of the functions that it calls. */
export const callsIn = (sql: string): string[] =>
  scan(sql).flatMap(({ kind, text }, index, tokens) =>
    (kind === "word" || kind === "quotedName") && isSymbol(tokens[index + 1], "(") ? text : [],
  );

/** The type that each reading of the clock has. */
const CLOCK_WORDS = new Map([
  ["current_timestamp", "timestamptz"],
  ["current_date", "date"],
  ["localtimestamp", "timestamp"],
]);
const CLOCK_CALLS = ["now", "clock_timestamp", "statement_timestamp", "transaction_timestamp"];

/** The same SQL, whose clock stands at `time`, which is ISO 8601. */
export function withClockAt(sql: string, time: string): string {
  const tokens = scan(sql);
  return tokens.reduceRight((rewritten, { kind, text, start, end }, index) => {
    const [open, next, close] = tokens.slice(index + 1, index + 4);
    const isCall = CLOCK_CALLS.includes(text) && isSymbol(open, "(") && isSymbol(next, ")");
    const type = isCall ? "timestamptz" : CLOCK_WORDS.get(text);
    const isQualified = isSymbol(tokens[index - 1], ".");
    if (kind !== "word" || !type || (isQualified && tokens[index - 2]?.text !== "pg_catalog"))
      return rewritten;

    const last = isCall ? next : isSymbol(open, "(") ? close : undefined;
    const from = isQualified ? tokens[index - 2]?.start : start;
    return `${rewritten.slice(0, from)}('${time}'::timestamptz::${type})${rewritten.slice(last?.end ?? end)}`;
  }, sql);
}

export const readsClock = (sql: string): boolean => withClockAt(sql, "") !== sql;

/**
 * An expression over one table, cut before each of the `columns` that it reads, so that any alias can be put in.
 * It must have no subquery, in which a name could mean another table's column.
 */
export function cutAtColumns(
  sql: string,
  table: string,
  columns: string[],
): { pieces: string[]; read: string[] } {
  const tokens = scan(sql);
  const [pieces, read]: [string[], string[]] = [[], []];
  let from = 0;
  for (const [index, token] of tokens.entries()) {
    const isQualified = isSymbol(tokens[index - 1], ".");
    if (!isName(token, index, tokens) || !columns.includes(token.text) || isSymbol(tokens[index + 1], "."))
      continue;
    if (isQualified && tokens[index - 2]?.text !== table) continue;
    pieces.push(sql.slice(from, isQualified ? tokens[index - 2]?.start : token.start));
    read.push(token.text);
    from = token.start;
  }
  return { pieces: [...pieces, sql.slice(from)], read };
}
