/* The library's types lead here, so nothing here may lead to drizzle, whose types need `skipLibCheck`. */

export interface Blocker {
  rows: number;
  /** The table that holds on to them. */
  table: string;
  /** Its foreign key. Absent where a cascade would take a row that the policy keeps. */
  key?: string;
  /** What `delete.with` would have to list to take that table's rows too. Absent where no `with` can. */
  with?: string[];
}

export interface Reached {
  table: string;
  effect: "delete" | "set null" | "set default" | "update";
  rows: number;
}

export interface ResourceCount {
  kind: "collections" | "faces" | "objects" | "folders";
  count: number;
}
