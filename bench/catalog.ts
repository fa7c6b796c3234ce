import { writeFileSync } from "node:fs";
import { join } from "node:path";
import type { RetentionConfig } from "../lib/index.ts";
import { type Bench, CLI, execute, inSeconds, median, printTable, seconds, withTemplate } from "./harness.ts";

/* Commands whose cost follows the number of tables, and not of rows. */

const ROOTS = 200;
const each = (length: number): number[] => Array.from({ length }, (_, index) => index);

/** Five tables for each root: itself, a child that cascades, a grandchild that restricts, one with no key, and one exempt. */
const MANY_TABLES = each(ROOTS).map(
  (n) => `
    create table root_${n} (id bigint primary key, created_at timestamptz not null, note text);
    create table child_${n} (id bigint primary key, root_id bigint references root_${n} on delete cascade);
    create table grandchild_${n} (id bigint primary key, child_id bigint references child_${n});
    create table keyless_${n} (id bigint primary key, root_id bigint);
    create table exempt_${n} (id bigint primary key);`,
);

const expiring = (table: string, action: RetentionConfig["policies"][string]["actions"]) => ({
  table,
  age: "created_at",
  expire: { after: "90 days" },
  actions: action,
});

const MANY_POLICIES: RetentionConfig = {
  tables: Object.fromEntries(
    each(ROOTS).flatMap((n): [string, object][] => [
      [`keyless_${n}`, { belongsTo: [{ table: `root_${n}`, join: { root_id: "id" } }] }],
      [`exempt_${n}`, { exempt: "Reference data" }],
    ]),
  ),
  policies: Object.fromEntries(
    each(ROOTS).map((n) => [`policy-${n}`, expiring(`root_${n}`, [{ delete: { with: "all" } }])]),
  ),
};

const MANY_PARTITIONS = [
  "create table events (id bigint, created_at date not null, primary key (id, created_at)) partition by range (created_at)",
  ...each(730).map(
    (n) =>
      `create table events_${n} partition of events for values from (date '2020-01-01' + ${n}) to (date '2020-01-02' + ${n})`,
  ),
];

const CASES: [name: string, statements: string[], config: RetentionConfig, command: string][] = [
  [`coverage of ${5 * ROOTS} tables, with ${ROOTS} policies`, MANY_TABLES, MANY_POLICIES, "coverage"],
  [
    "check of 730 partitions",
    MANY_PARTITIONS,
    { policies: { events: expiring("events", ["delete"]) } },
    "check",
  ],
];

export async function catalog(bench: Bench): Promise<void> {
  const path = join(bench.folder, "retention.json");
  const rows: string[][] = [];
  for (const [name, statements, config, command] of CASES) {
    writeFileSync(path, JSON.stringify(config));
    const times = await withTemplate(bench, "", (onCopy) =>
      onCopy(async ({ url, sql }) => {
        // One transaction has too few locks for so many tables.
        for (const statement of statements) await sql.unsafe(statement);
        await sql`analyze`;
        const words = [CLI, command, "--config", path, "--database-url", url];
        const taken: number[] = [];
        for (const _ of each(bench.rounds)) taken.push(await seconds(() => execute(process.execPath, words)));
        return taken;
      }),
    );
    rows.push([name, inSeconds(median(times))]);
  }
  printTable(["Command", "Time"], rows);
}
