/** A policy file after parsing: short forms are expanded, and no name has met the catalog yet. */
export interface PolicyFile {
  schedule: Schedule;
  rekognition: { callsPerSecond: number };
  policies: Policy[];
  /** The file as plain JSON, which parses to the same policies. */
  document: unknown;
  /** Where a path such as `["policies", "sessions", "table"]` stands, or else its nearest parent. */
  locate(path: Path): Location;
}

export type Path = readonly (string | number)[];

export interface Location {
  file?: string;
  line?: number;
}

export interface Schedule {
  cron: string;
  timezone: string;
}

export interface Policy {
  name: string;
  table: string;
  where?: string;
  age?: Moment;
  groupBy: string[];
  tenant?: string;
  expire: { after?: Setting<Duration>; at?: Moment; beyondNewest?: Setting<number> };
  keep: Keep[];
  enabled: Setting<boolean>;
  /** Without either limit, the default ones apply. Absent where that depends on the `expire.at` column. */
  guard: Guard | false | undefined;
  pace: Pace;
  undo?: Duration;
  actions: Action[];
}

/** Kept in PostgreSQL's three parts, because a month is not a number of seconds. */
export interface Duration {
  months: number;
  days: number;
  seconds: number;
}

export type Unit = "milliseconds" | "seconds" | "minutes" | "hours" | "days" | "weeks" | "months" | "years";

export type Setting<T> = T | Lookup<T>;

export interface Lookup<T> {
  query: string;
  default?: T;
  min?: T;
  max?: T;
  /** What a bare number from the query counts. Durations only. */
  unit?: Unit;
}

/** The first of these that is not null dates the row. */
export type Moment = TimeSource[];

export type TimeSource =
  { column: string; unit?: "seconds" | "milliseconds"; timezone?: string } | { sql: string };

export interface Relation {
  table: string;
  /** The related table's column to ours. Absent where the foreign key says it. */
  join?: Record<string, string>;
}

export type Keep =
  | { kind: "where"; where: string }
  | { kind: "related"; related: Relation; where?: string }
  | { kind: "newest"; count: Setting<number> };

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
}

export type Action = DatabaseAction | ExternalAction;
export type DatabaseAction = DeleteAction | SetAction | CopyAction;
export type ExternalAction = DeleteCollectionAction | DeleteFacesAction | DeleteObjectsAction;

interface Switched {
  if: Setting<boolean>;
}

export interface DeleteAction extends Switched {
  kind: "delete";
  with: string[];
}

export interface SetAction extends Switched {
  kind: "set";
  values: Record<string, SetValue>;
  related?: Relation;
}

export type SetValue =
  /** `text` is what PostgreSQL reads as the column's type. */
  { kind: "literal"; text: string } | { kind: "null" } | { kind: "now" } | { kind: "sql"; sql: string };

export interface CopyAction extends Switched {
  kind: "copy";
  into: string;
  /** Absent where the whole row is copied. */
  columns?: Record<string, string>;
  onConflict?: "fail" | "ignore";
}

/** Text read from a row, naming something outside the database. */
export type Reference = { column: string } | { sql: string };

export interface DeleteCollectionAction extends Switched {
  kind: "deleteCollection";
  id: { column: string };
  prefix?: string;
}

export interface DeleteFacesAction extends Switched {
  kind: "deleteFaces";
  /** A column is looked for in the related table first, then in the policy's own. */
  collection: { name: string } | { column: string };
  face: { column: string };
  /** Confines the collections that a column may name. */
  prefix?: string;
  related?: Relation;
}

export interface DeleteObjectsAction extends Switched {
  kind: "deleteObjects";
  bucket: string;
  objects: { keys: Reference[] } | { under: Reference };
  prefix?: string;
  allVersions: boolean;
  /** Keys are taken as they stand, even those that look like a URL or a path. */
  literal?: boolean;
  related?: Relation;
}
