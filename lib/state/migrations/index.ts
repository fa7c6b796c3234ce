import { initial } from "./0001-initial.ts";
import { runDetails } from "./0002-run-details.ts";
import { partial } from "./0003-partial-rows.ts";
import { chunks } from "./0004-undo-chunks.ts";
import { aside } from "./0005-set-aside.ts";
import { erasures } from "./0006-erasures.ts";
import { archives } from "./0007-archives.ts";
import { historyFromLog, marksAndHistory } from "./0008-marks-and-history.ts";

export interface Migration {
  name: string;
  /** Code from before it still works after it. */
  additive: boolean;
  statements: string[];
  /** Statements that fill its tables. A subscriber is sent their rows instead. */
  seeds?: string[];
}

/**
 * A released migration never changes. After a change to `schema.ts`, a test fails and shows the difference,
 * in the words of drizzle-kit, that the next migration must make up.
 */
export const MIGRATIONS: Migration[] = [
  { name: "0001-initial", additive: true, statements: initial },
  { name: "0002-run-details", additive: true, statements: runDetails },
  { name: "0003-partial-rows", additive: true, statements: partial },
  { name: "0004-undo-chunks", additive: true, statements: chunks },
  { name: "0005-set-aside", additive: true, statements: aside },
  { name: "0006-erasures", additive: true, statements: erasures },
  { name: "0007-archives", additive: true, statements: archives },
  { name: "0008-marks-and-history", additive: true, statements: marksAndHistory, seeds: historyFromLog },
];
