import { type RetentionError, refused } from "../../core/errors.ts";
import { inLibpqTerms } from "./connection-dialects.ts";

/** Connection settings under libpq's names: host, port, dbname, sslmode and so on. */
export type Keywords = Record<string, string>;

/** No message quotes the string, since in a malformed one any part could be the password. */
export function badConnectionString(fault: string): RetentionError {
  return refused(`The database URL ${fault}`);
}

/** libpq's, and those of SQLAlchemy, JDBC and the PostGIS adapters. */
export const URL_SCHEME = /^(jdbc:)?(postgres(ql)?|postgis)(\+\w+)?:\/\//i;

/**
 * Reads both of libpq's forms: `postgres://user@host/name?key=value` and `host=... dbname=...`. The driver has
 * only the first, and misreads it: `?host=` drops the port, and a "?" in a password ends the host.
 */
export function parseConnectionString(text: string): Keywords {
  const trimmed = text.trim();
  const isJdbc = /^jdbc:/i.test(trimmed);
  const pairs = URL_SCHEME.test(trimmed) ? urlPairs(trimmed, isJdbc) : keywordPairs(trimmed);
  return inLibpqTerms(Object.fromEntries(pairs.filter(([, value]) => value !== "")), isJdbc);
}

type Pair = [keyword: string, value: string];

const ENCODING = 'Percent-encode any "/", "@" or "%" in the password, as %2F, %40 and %25.';

function urlPairs(url: string, isJdbc: boolean): Pair[] {
  const [, userInfo = "", hostList = "", dbname = "", query = ""] =
    /^[\w:+]+\/\/(?:([^/]*)@)?([^/?]*)(?:\/([^?]*))?(?:\?(.*))?$/s.exec(url) ?? [];
  const [user = "", ...password] = userInfo.split(":");
  const targets = hostList.split(",").map((target) => /^(?:\[(.+)\]|([^:[\]]*))(?::(\d*))?$/.exec(target));
  if (targets.includes(null) || dbname.includes("@")) {
    throw badConnectionString(`has a host or port that cannot be read. ${ENCODING}`);
  }

  const ports = targets.map((target) => target?.[3] ?? "");
  // JDBC decodes its parameters as a form's. libpq takes `ssl=true` for another spelling of an sslmode.
  const parameters = (
    isJdbc ? query.replaceAll("+", " ") : query.replace(/(?<=^|&)ssl=true(?=&|$)/, "sslmode=require")
  )
    .split("&")
    .filter(Boolean)
    .map(queryPair);
  const pairs: Pair[] = [
    ["user", user],
    ["password", password.join(":")],
    ["host", targets.map((target) => target?.[1] ?? target?.[2]).join(",")],
    ["port", ports.some(Boolean) ? ports.map((port) => port || "5432").join(",") : ""],
    ["dbname", dbname],
    ...parameters,
  ];
  return pairs.map(([keyword, value]) => [decode(keyword), decode(value)]);
}

function queryPair(parameter: string): Pair {
  const [, keyword, value = ""] = /^([\w%]+)=(.*)$/s.exec(parameter) ?? [];
  if (!keyword) throw badConnectionString(`has a parameter that is not name=value. ${ENCODING}`);
  return [keyword, value];
}

function decode(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    throw badConnectionString(`has a "%" that encodes nothing. ${ENCODING}`);
  }
}

const KEYWORD_PAIR = /(\w+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|(?!')((?:[^\s\\]|\\.)*))\s*/gsy;

function keywordPairs(text: string): Pair[] {
  const matches = [...text.matchAll(KEYWORD_PAIR)];
  if (matches.map(([whole]) => whole).join("") !== text) {
    throw badConnectionString(
      "must look like postgres://user:password@host:5432/name, or like host=... user=... dbname=...",
    );
  }
  return matches.map(([, keyword = "", quoted, bare = ""]) => [
    keyword,
    (quoted ?? bare).replace(/\\(.)/gs, "$1"),
  ]);
}
