import type { PendingQuery, Row, Sql } from "postgres";
import type { LocalAws } from "../aws.ts";
import type { LocalStack } from "../stack.ts";

export interface Scene {
  sql: Sql;
  aws: LocalAws;
  stack: LocalStack;
}

export type Story = (scene: Scene) => Promise<void>;

export function heading(text: string): void {
  console.log(`\n\n${text}\n${"=".repeat(text.length)}`);
}

export function say(text: string): void {
  console.log(text);
}

export function paragraph(text: string): void {
  say(`\n${text}`);
}

export const counted = (count: number, noun: string): string => `${count} ${noun}${count === 1 ? "" : "s"}`;

/** Prints a query's rows under its column names, with numbers to the right. */
export async function table(query: PendingQuery<Row[]>): Promise<void> {
  const rows = await query;
  const columns = rows.columns.map(({ name }) => {
    const cells = rows.map((row) => `${row[name] ?? "-"}`);
    const width = Math.max(name.length, ...cells.map((cell) => cell.length));
    const numeric = cells.every((cell) => /^(\d+|-)$/.test(cell));
    return [name, ...cells].map((cell) => (numeric ? cell.padStart(width) : cell.padEnd(width)));
  });
  const lines = Array.from({ length: rows.length + 1 }, (_, line) => columns.map((cells) => cells[line]));
  say(`\n${lines.map((cells) => `  ${cells.join("   ")}`.trimEnd()).join("\n")}`);
}

/** Fires the schedule, and returns how many jobs it queued. They have not run yet. */
export async function fire({ aws, stack }: Scene): Promise<number> {
  await stack.fireSchedule();
  const [failure] = aws.lambda.abandoned;
  if (failure) throw new Error(`The producer failed: ${JSON.stringify(failure.error)}`);
  return (await aws.sqs.bodies(stack.poller.queue)).length;
}
