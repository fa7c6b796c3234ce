import {
  Composer,
  type CST,
  isAlias,
  isMap,
  isScalar,
  Lexer,
  LineCounter,
  type ParsedNode,
  Parser,
  type Scalar,
  type YAMLError,
  type YAMLMap,
  type YAMLSeq,
} from "yaml";
import { PolicyError, type Problem } from "../core/errors.ts";
import { formatNumber, quote } from "../core/words.ts";
import { LIMITS } from "./limits.ts";
import type { Path } from "./types.ts";

/** A value, and where it and its parts were written. */
interface Located {
  value: unknown;
  line: number;
  parts?: Map<string | number, Located>;
}

interface Reader {
  text: string;
  anchors: Map<string, Located>;
  /** Keys copied by merges so far. An alias copies nothing. */
  mergedKeys: number;
  lineAt(offset: number): number;
  report(line: number, message: string): void;
  abort(line: number, message: string): never;
}

export interface YamlDocument {
  value: unknown;
  /** Mistakes that leave the rest of the file readable. */
  problems: Problem[];
  lineOf(path: Path): number;
}

/** Reads YAML or JSON into plain values, remembering lines through aliases and merge keys. */
export function readYaml(text: string, file: string | undefined): YamlDocument {
  const lineCounter = new LineCounter();
  const problems: Problem[] = [];
  const reader: Reader = {
    text,
    anchors: new Map(),
    mergedKeys: 0,
    lineAt: (offset) => lineCounter.linePos(offset).line,
    report: (line, message) => problems.push({ severity: "error", file, line, message }),
    abort(line, message) {
      throw new PolicyError([{ severity: "error", file, line, message }]);
    },
  };

  // The library's own search for duplicate keys is quadratic, and does not name the key.
  const composer = new Composer({ schema: "core", merge: false, uniqueKeys: false });
  const [first, second] = composer.compose(tokensOf(reader, lineCounter), true, text.length);
  const { contents = null, errors = [] } = first ?? {};
  // What follows a syntax error is mostly its echo.
  const error = errors.find(({ code }) => code === "TAB_AS_INDENT") ?? errors[0];
  if (error) {
    const line = reader.lineAt(error.pos[0]);
    reader.abort(line, explain(error, text.split("\n")[line - 1] ?? ""));
  }
  if (second) reader.abort(reader.lineAt(second.range[0]), SECOND_DOCUMENT);

  const root = read(contents, 1, reader);
  return { value: root.value, problems, lineOf: (path) => find(root, path).line };
}

/** Depth is watched while parsing, because `parseDocument` runs out of memory on a runaway file. */
function* tokensOf(reader: Reader, lineCounter: LineCounter): Generator<CST.Token> {
  const parser = new Parser(lineCounter.addNewLine);
  lineCounter.addNewLine(0);
  for (const lexeme of new Lexer().lex(reader.text)) {
    yield* parser.next(lexeme);
    // The stack also holds the document and the current scalar.
    if (parser.stack.length > LIMITS.depth + 2) reader.abort(reader.lineAt(parser.offset), TOO_DEEP);
  }
  yield* parser.end();
}

const SECOND_DOCUMENT =
  'a second document starts here. Remove the "---", and keep all policies under one key.';
const TOO_DEEP = `the file is nested more than ${LIMITS.depth} levels deep.`;
const TOO_MANY = `the file merges more than ${formatNumber(LIMITS.values)} values.`;
const QUOTING = 'A value that starts with a quote, * or !, or holds ": " or " #", must be quoted as a whole.';

const NO_BREAK_SPACE = "this line has a no-break space, as text from a web page may. Type a plain space.";

function explain({ code, message }: YAMLError, line: string): string {
  if (code === "TAB_AS_INDENT") return "this line is indented with a tab. YAML takes spaces only.";
  if (line.includes("\u00a0")) return NO_BREAK_SPACE;
  if (line.startsWith("```")) return "this line is a Markdown fence. Remove it, and the one at the end.";
  if (line.trimStart().startsWith("//")) return "a comment starts with #, not with //.";
  if (code === "BAD_SCALAR_START" && line.includes("@"))
    return 'a value that starts with @ needs quotes, as in "@daily".';
  if (line.includes("${"))
    return `inside { } or [ ], a value with a variable needs quotes, as in "\${NAME}".`;
  const hint = ["UNEXPECTED_TOKEN", "BLOCK_AS_IMPLICIT_KEY", "BAD_ALIAS"].includes(code)
    ? ` Check the indentation. ${QUOTING}`
    : "";
  return `this is not valid YAML or JSON: ${message.slice(0, 200)}.${hint}`;
}

function find(located: Located, [step, ...rest]: Path): Located {
  if (step === undefined) return located;
  const part = located.parts?.get(step);
  if (part) return find(part, rest);
  // A single item may stand where a list is expected.
  return step === 0 ? find(located, rest) : located;
}

function read(node: ParsedNode | null, parentLine: number, reader: Reader): Located {
  if (node === null) return { value: null, line: parentLine };
  const line = reader.lineAt(node.range[0]);
  if (isAlias(node)) {
    const anchored = reader.anchors.get(node.source);
    if (!anchored)
      reader.abort(line, `the alias ${quote(`*${node.source}`)} has no anchor above it. ${QUOTING}`);
    return { ...anchored, line };
  }
  // YAML would read `where: ! archived` as `where: archived`.
  if (node.tag && node.tag !== "tag:yaml.org,2002:str") {
    reader.report(line, `YAML takes ${quote(node.tag)} for a tag, and tags are not supported. ${QUOTING}`);
  }

  const located = isScalar(node)
    ? { value: scalarValue(node, line, reader), line }
    : readParts(node, line, reader);
  if (node.anchor) reader.anchors.set(node.anchor, located);
  return located;
}

function readParts(node: YAMLMap.Parsed | YAMLSeq.Parsed, line: number, reader: Reader): Located {
  const parts = isMap(node)
    ? readPairs(node, reader)
    : new Map(node.items.map((item, index) => [index, read(item, line, reader)]));
  const entries = [...parts].map(([key, { value }]) => [key, value] as const);
  return { value: isMap(node) ? Object.fromEntries(entries) : entries.map(([, item]) => item), line, parts };
}

function scalarValue(node: Scalar.Parsed, line: number, reader: Reader): unknown {
  if (node.type === "PLAIN" && node.comment?.startsWith(">")) {
    reader.report(line, `YAML takes the operator #> for the start of a comment. ${QUOTING}`);
  }
  if (foldsIntoComment(node, reader.text)) {
    reader.report(
      line,
      'YAML joins these lines, so the SQL comment (--) would swallow the next. Start the value with "|".',
    );
  }
  // A number that JavaScript would spell differently stays as written: 9007199254740993, 1.10, 007.
  return typeof node.value === "number" && String(node.value) !== node.source ? node.source : node.value;
}

function foldsIntoComment({ range, source, type }: Scalar.Parsed, text: string): boolean {
  if (type === "BLOCK_LITERAL") return false;
  const lines = text.slice(range[0], range[1]).trim().split("\n").slice(0, -1);
  return lines.some((line) => {
    const comment = /^(?:[^'-]|'[^']*'|-(?!-))*(--.*)/.exec(
      type === "QUOTE_SINGLE" ? line.replaceAll("'", "") : line,
    )?.[1];
    return comment !== undefined && source.includes(`${comment.trimEnd()} `);
  });
}

function readPairs(node: YAMLMap.Parsed, reader: Reader): Map<string | number, Located> {
  const own = new Map<string | number, Located>();
  const merged: Located[] = [];
  for (const { key, value } of node.items) {
    const line = reader.lineAt((key ?? node).range[0]);
    if (!isScalar(key)) reader.abort(line, `a key must be plain text. ${QUOTING}`);
    const name = key.source;
    if (name.startsWith("\u00a0") || name.includes(":\u00a0")) reader.abort(line, NO_BREAK_SPACE);
    const part = { ...read(value, line, reader), line };
    const first = own.get(name);
    if (first) reader.report(line, `the key ${quote(name)} is given twice, first on line ${first.line}.`);
    else if (name !== "<<") own.set(name, part);
    else merged.push(...(Array.isArray(part.value) ? (part.parts?.values() ?? []) : [part]));
  }

  for (const { parts, value, line } of merged) {
    if (!parts || Array.isArray(value)) reader.abort(line, '"<<" merges mappings only.');
    reader.mergedKeys += parts.size;
    if (reader.mergedKeys > LIMITS.values) reader.abort(line, TOO_MANY);
    for (const [name, part] of parts) if (!own.has(name)) own.set(name, part);
  }
  return own;
}
