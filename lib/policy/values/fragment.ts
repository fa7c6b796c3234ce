import { isObject, refused } from "../../core/errors.ts";
import { oneLine } from "../../core/words.ts";
import type { Reference, Relation } from "../types.ts";

interface Token {
  kind: "word" | "quotedName" | "constant" | "parameter" | "symbol";
  /** Words are in lower case, and names without their quotes. */
  text: string;
  start: number;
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
export function namesIn(sql: string): string[] {
  const tokens = scan(sql);
  const names = tokens.filter(({ kind, text }, index) => {
    const before = tokens[index - 1];
    const isType = isSymbol(before, "::") || (before?.kind === "word" && before.text === "as");
    if (isType || isSymbol(tokens[index + 1], "(")) return false;
    return kind === "quotedName" || (kind === "word" && (!RESERVED.has(text) || isSymbol(before, ".")));
  });
  return [...new Set(names.map(({ text }) => text))];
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
      if (kind !== "space" && kind !== "comment") tokens.push({ kind, text: spell(kind, text), start });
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

export const describeRelated = ({ table, where }: Relation): string =>
  where ? `${table} (${oneLine(where)})` : table;

/** The keys under which a parsed policy holds SQL. */
const SQL_KEYS = ["where", "sql", "query", "tenant", "columns"];

/** All the SQL in some part of a parsed policy. */
export function sqlIn(part: unknown, isSql = false): string[] {
  if (typeof part === "string") return isSql ? [part] : [];
  return Object.entries(isObject(part) ? part : {}).flatMap(([key, value]) =>
    sqlIn(
      value,
      typeof value === "string"
        ? isSql || SQL_KEYS.includes(key)
        : key === "columns" && !Array.isArray(value),
    ),
  );
}
