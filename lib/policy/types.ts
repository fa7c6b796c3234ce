import type { Location } from "../core/errors.ts";

/** A policy file after parsing: short forms are expanded, and no name has met the catalog yet. */
export interface PolicyFile {
  /** The zone of columns that have none, and of the file's SQL. Without it, the database must be on UTC to use such a column. */
  timezone?: string;
  schedule: Schedule;
  rekognition: { callsPerSecond: number; region?: string };
  policies: Policy[];
  tables: TableFacts[];
  /** Why these tables need no policy. No run reads this. */
  exemptions: { table: string; reason: string }[];
  /** The file as plain JSON, with its variables filled in. It parses to the same policies anywhere. */
  document: unknown;
  /** The same, before they were filled in. */
  written: unknown;
  /** Where a path such as `["policies", "sessions", "table"]` stands, or else its nearest parent. */
  locate(path: Path): Location;
}

export type Path = readonly (string | number)[];

export interface Schedule {
  cron: string;
  timezone: string;
  window?: Window;
}

/** Times of day as `HH:MM`, from one and up to the other. */
export interface Window {
  from: string;
  to: string;
}

/** What the catalog cannot know of a table. It is true for every policy in the file. */
export interface TableFacts {
  name: string;
  /** Outside actions for each of its rows that any policy deletes. */
  resources: Action[];
  /** Links that have no foreign key. `join` maps this table's columns to the other's. */
  belongsTo: { table: string; join: Record<string, string>; where?: string }[];
  keep: Keep[];
  /** Columns that look like a link and are none. */
  unrelated: string[];
  /** Triggers maintain it, and it holds nothing to restore or erase. */
  derived: boolean;
}

export interface Policy {
  name: string;
  description?: string;
  owner?: string;
  table: string;
  /** It acts only on rows that somebody has asked for. */
  onRequest?: true;
  /** It is no erasure itself, but does a part of one. */
  servesErasure?: true;
  /** Of an erasure: the columns whose values identify the person. */
  identifiers?: string[];
  /** It has no table and no actions then, and deletes what no row names. */
  orphans?: Orphans;
  notice?: Notice;
  /** Each part in place of the file's. */
  schedule?: Partial<Schedule>;
  where?: string;
  /** A row can expire only while it has a related row in each of these. */
  whereRelated?: Relation[];
  age?: Moment;
  groupBy: string[];
  tenant?: string;
  expire: { after?: Setting<Duration>; at?: Moment; beyondNewest?: Setting<number> };
  keep: Keep[];
  /** The policies whose protections this one may pass over. */
  overrides?: string[];
  enabled: Setting<boolean>;
  /** Without either limit, the default ones apply. Absent where that depends on the `expire.at` column. */
  guard: Guard | false | undefined;
  pace: Pace;
  undo?: Duration;
  vacuum?: boolean;
  actions: Action[];
}

/** Kept in PostgreSQL's three parts, because a month is not a number of seconds. */
export interface Duration {
  months: number;
  days: number;
  seconds: number;
}

export type Unit = "milliseconds" | "seconds" | "minutes" | "hours" | "days" | "weeks" | "months" | "years";

export type EpochUnit = "seconds" | "milliseconds" | "microseconds" | "nanoseconds";

export type Setting<T> = T | Lookup<T>;

export interface Lookup<T> {
  query: string;
  default?: T;
  min?: T;
  max?: T;
  /** What a bare number from the query counts. Durations only. */
  unit?: Unit;
  /** The values that stand for no limit at all. Null is the lack of a value. */
  forever?: (string | null)[];
}

/** The first of these that is not null dates the row. */
export type Moment = TimeSource[];

export type TimeSource =
  { column: string; unit?: EpochUnit; timezone?: string; related?: Relation } | { sql: string };

export interface Relation {
  table: string;
  /** The related table's column to ours, or SQL for each side. Absent where the foreign key says it. */
  join?: Record<string, string> | { theirs: string; ours: string }[];
  /** The tables on the way to it. Our side of `join` is then the last of them. */
  through?: Relation[];
  /** Only the related rows that match. A keep rule has a `where` of its own. */
  where?: string;
}

/** With `family`, it also holds every row that refers to a kept one. */
export type Keep = { reason?: string; family?: true } & (
  | { kind: "where"; where: string }
  | { kind: "related"; related: Relation; where?: string }
  | { kind: "referenced"; except: string[] }
  | { kind: "newest"; count: Setting<number> }
);

/** A part of a store. Without `bucket`, it is Rekognition's collections. */
export interface StorePart {
  bucket?: string;
  prefix: string;
  region?: string;
  endpoint?: string;
}

export interface Orphans extends StorePart {
  /** A regular expression for the names that are ours to judge. */
  match?: string;
  /** The outside action that deletes from that store. */
  action: Action;
}

export interface Notice {
  handler: string;
  before: Duration;
  /** Beside the key's. */
  columns: string[];
}

export interface Guard {
  /** A fraction: 50% is 0.5. */
  maxShare?: Setting<number>;
  maxRows?: Setting<number>;
  per: "table" | "group";
}

export interface Pace {
  batchSize?: Setting<number>;
  pause?: Setting<Duration>;
  rowsPerRun?: Setting<number>;
  /** Batches slow down while a replica is further behind than this. */
  replicaLag?: Setting<Duration>;
  waitWhile?: Lookup<boolean>;
}

/** What every action has. Its kind, in `actions/`, adds the rest. */
export interface Action {
  kind: string;
  if: Setting<boolean>;
  related?: Relation;
}

/** Text read from a row, naming something outside the database. */
export type Reference = { column: string } | { sql: string };

/** What can be told of an action without the catalog. The engine asks for these, and never for its kind. */
export type Traits =
  | { role: "remove" }
  /** It does nothing, on purpose. */
  | { role: "retain"; reason: string }
  /** It writes the rows `into` a table. It commits with the change that follows, and has no work of its own. */
  | { role: "accompany"; into: string }
  /** It has no step of its own: the deletes after it keep what they take. */
  | { role: "archive"; to: string }
  /** With `handler`, it leaves the change to the user's code. */
  | { role: "write"; writes: Record<string, Written>; handler?: string }
  /** It cannot be rolled back. It deletes from the store of its first name, or has the user's `handler` do so. */
  | { role: "outside"; names: ResourceName[]; handler?: string };

/** The sort of value that a column is given. */
export type Written = "literal" | "null" | "now" | "sql" | "without";

/** A column or an expression by which rows name things in a store. */
export interface ResourceName {
  /** Such as one bucket's objects, or Rekognition's collections. */
  store: string;
  /** With `row`, the name is the row itself: its key and these columns. */
  reference: Reference | { row: string[] };
  /** A column that the related table lacks is looked for in the policy's own. */
  inEitherTable?: boolean;
  /** The bucket or the collection that holds them. Its column may be in either table. */
  container: { name: string } | { column: string };
  /** Each name is a folder, and stands for all that lies in it. */
  folders?: boolean;
  /** What may stand before a name, such as `s3://bucket/`. */
  scheme?: string;
  /** What may stand before a name that is percent-encoded, and perhaps followed by a query. */
  urls?: string[];
}

/** Something that does not stop a policy, but that its author should know. */
export interface Warning {
  /** Within the policy, unless it begins with `tables`. */
  path: Path;
  message: string;
  remedy?: string;
  /** Where a large schema can have many like it: its own `subject`, and the words for them all, which end in a list. */
  alike?: { subject: string; summary: string };
}
