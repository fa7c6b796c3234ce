import type { PartitionPlan, PolicyReport } from "../../core/results.ts";
import type { Line } from "../text.ts";
import { field, firstFew } from "./layout.ts";
import { count, rows } from "./words.ts";

const MOST_NAMED = 40;

export function partitionLines(partitions: PartitionPlan[] = []): Line[] {
  const dropped = partitions
    .filter(({ drop }) => drop)
    .map(({ name, rows: total = 0, estimated }) => `${name}, ${estimated ? "about " : ""}${rows(total)}`);
  const staying = partitions.filter(({ drop }) => !drop).map(({ name, reason }) => `${name}: ${reason}`);
  return [
    ...field("drop", firstFew(dropped, MOST_NAMED)),
    ...field("by rows", firstFew(staying, MOST_NAMED)),
  ];
}

export function droppedLines({ partitionsDropped, rowsEstimated }: PolicyReport): Line[] {
  const estimate = rowsEstimated ? `; ${rows(rowsEstimated)} counted by estimate` : "";
  return field("dropped", partitionsDropped ? [`${count(partitionsDropped, "partition")}${estimate}`] : []);
}
