import type { Handlers } from "../core/handlers.ts";
import type { RunEvent } from "../core/results.ts";
import type { PolicyFile } from "../policy/types.ts";
import type { Database } from "../postgres/client/database.ts";
import { withOptions } from "../postgres/client/database.ts";
import type { Clients } from "../rule/resources/service.ts";
import type { Rule } from "../rule/rule.ts";
import type { Sizing } from "./sizing.ts";

/** Everything that a run touches. A command, a library call or a Lambda invocation makes one. */
export interface Engine {
  database: Database;
  file: PolicyFile;
  observe(event: RunEvent): void;
  memory: Memory;
  /** Of a stack: when this code and this file were deployed, in ISO 8601. */
  deployedAt?: string;
}

/** Its transactions are in the file's time zone. */
export const engineOf = (parts: Engine): Engine => ({
  ...parts,
  database: withOptions(parts.database, { timezone: parts.file.timezone }),
});

/** What is worth keeping from one job to the next. A warm Lambda keeps it between invocations. */
export interface Memory {
  clients: Clients;
  /** By policy. */
  rules: Map<string, { rule: Rule; runId: string; readAt: number }>;
  sizings: Map<string, { sizing: Sizing; runId: string }>;
}

export function newMemory(handlers?: Handlers): Memory {
  const made = new Map<string, Promise<unknown>>();
  function get<Client>(name: string, make: () => Promise<Client>): Promise<Client> {
    if (!made.has(name)) made.set(name, make());
    return made.get(name) as Promise<Client>;
  }
  return { clients: { get, handlers }, rules: new Map(), sizings: new Map() };
}
