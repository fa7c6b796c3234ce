import type { EpochUnit } from "../../policy/types.ts";
import type { Table } from "../../postgres/catalog/catalog.ts";
import { snakeCase } from "../../rule/family/lookalikes.ts";

/* What `init` makes of a table and its time columns, from their names. */

export interface TimeColumn {
  name: string;
  /** Of an epoch number. */
  unit?: EpochUnit;
  zoneless?: boolean;
}

export interface Guess {
  column: TimeColumn;
  otherColumns: TimeColumn[];
  /** Absent where the column holds the moment of expiry. */
  after?: string;
  /** Why this column and this table, in sentences. */
  reason: string;
  /** Proposed only where there are too few other tables. */
  isDoubtful: boolean;
}

/** Matches an event's whole name. With any other word, as in `remember_created_at`, it is about one field. */
const plain = (events: string): RegExp =>
  new RegExp(`^_?((date|time)_?)?(${events})(_?(at|on|date|time|timestamp|ts))?(_(ms|utc))?$`);

const EXPIRY = {
  names: plain("expires?|expired|expiry|expiration|valid_?until"),
  says: "is when the row itself expires",
  after: undefined,
};

const DELETION = { names: plain("deleted|discarded"), says: "marks a row as deleted", after: "30 days" };

const CREATION = {
  names: plain("created?|creation|inserted|logged|occurred|received|recorded|joined"),
  says: "is when the row was created",
  after: "1 year",
};

const MOMENT = {
  names: plain("at|ts|date|time|timestamp|event|sent|posted|updated|modified"),
  says: "dates the whole row",
  after: "1 year",
};

const UNCLEAR = {
  says: "is the nearest to a creation time, but may be about one field and not the row",
  after: "1 year",
};

const MONEY_TABLE =
  /(^|_)(ledger|payment|payout|invoice|refund|charge|transaction|credit|balance|wallet|voucher|gift_?card|point)s?(_|$)/;
const MONEY_COLUMN = /(^|_)(amount|balance|price|cents|currency|credit|debit|points|fee)s?(_|$)/;
const PASSING_TABLE =
  /(^|_)(log|event|session|token|notification|job|task|run|deliver(y|ie)|webhook|audit|histor(y|ie)|activit(y|ie)|attempt|request|metric|reading|sample|trace|error|visit|view|click|hit|cache|outbox|queue|message|email|alert|version|snapshot|export|import|code|challenge|reset|nonce|entr(y|ie))s?(_|$)/;
const ACCOUNT_TABLE = /(^|_)(user|account|customer|member|people|person|admin)s?$/;
const ACCOUNT_COLUMN = /passw(or)?d/;

function contentsOf({ name, columns }: Table): "money" | "accounts" | undefined {
  const has = (names: RegExp): boolean => columns.some((column) => names.test(snakeCase(column.name)));
  const hasMoneyType = columns.some(({ baseType }) => baseType === "money");
  if (hasMoneyType || MONEY_TABLE.test(snakeCase(name)) || has(MONEY_COLUMN)) return "money";
  return ACCOUNT_TABLE.test(snakeCase(name)) || has(ACCOUNT_COLUMN) ? "accounts" : undefined;
}

export function guessFor(table: Table, columns: TimeColumn[]): Guess | undefined {
  const contents = contentsOf(table);
  // When a credit or a membership expires, its record must stay.
  const meanings = contents ? [DELETION, CREATION, MOMENT] : [EXPIRY, DELETION, CREATION, MOMENT];
  const [clear] = meanings.flatMap((meaning) =>
    columns.filter(({ name }) => meaning.names.test(snakeCase(name))).map((column) => ({ column, meaning })),
  );
  const column = clear?.column ?? columns.find(({ name }) => /creat|insert/i.test(name)) ?? columns[0];
  if (!column) return undefined;

  // A time of creation says nothing of whether rows should go. That takes a mark on the row, or a table of passing things.
  const isSupported =
    clear?.meaning === EXPIRY || clear?.meaning === DELETION || PASSING_TABLE.test(snakeCase(table.name));
  if (!isSupported) return undefined;

  const { says, after } = clear?.meaning ?? UNCLEAR;
  const referrers = new Set(table.referencedBy.map(({ child }) => child).filter((oid) => oid !== table.oid));
  const sentences = [
    `By its name, ${column.name} ${says}.`,
    referrers.size === 0
      ? "No other table has a foreign key to this one."
      : `Take care: ${referrers.size} other ${referrers.size === 1 ? "table refers" : "tables refer"} to this one.`,
    ...(contents ? [`Take care: it seems to hold ${contents}, which you may have to keep.`] : []),
  ];
  return {
    column,
    otherColumns: columns.filter((other) => other !== column),
    after: contents === "money" ? "10 years" : after,
    reason: sentences.join(" "),
    isDoubtful: !clear || referrers.size > 0 || contents !== undefined,
  };
}

export const marksDeleted = ({ column }: Guess): boolean => DELETION.names.test(snakeCase(column.name));
