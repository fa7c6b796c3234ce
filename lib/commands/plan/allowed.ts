import type { Transaction } from "../../postgres/client/database.ts";
import { DatabaseError } from "../../postgres/client/errors.ts";

export type IfAllowed = <T>(
  tx: Transaction,
  what: string,
  work: (tx: Transaction) => Promise<T>,
) => Promise<T | undefined>;

/** A role that may read the policy's tables still gets its plan, with a warning of what is missing from it. */
export const warningOfDenials =
  (warnings: Set<string>): IfAllowed =>
  async (tx, what, work) => {
    try {
      return await tx.savepoint(work);
    } catch (error) {
      if (!(error instanceof DatabaseError) || error.code !== "42501") throw error;
      warnings.add(`This role cannot tell ${what}: ${error.message}`);
      return undefined;
    }
  };
