import type { Lookup, Path, Policy } from "./types.ts";
import { COUNT, DURATION, isLookup, type Measure, PAUSE, SHARE, SWITCH } from "./values/setting.ts";

/** One of a policy's settings that is read from the database. */
export interface PlacedLookup {
  path: Path;
  lookup: Lookup<unknown>;
  measure: Measure<unknown>;
  /** It is read for each group. */
  perGroup: boolean;
}

export function lookupsOf({ enabled, expire, keep, actions, guard, pace }: Policy): PlacedLookup[] {
  type Entry = [Path, unknown, Measure<unknown>];
  const limits = guard || undefined;
  const entries: Entry[] = [
    [["enabled"], enabled, SWITCH],
    [["expire", "after"], expire.after, DURATION],
    [["expire", "beyondNewest"], expire.beyondNewest, COUNT],
    ...keep.map((each, index): Entry => [["keep", index, "newest"], "count" in each && each.count, COUNT]),
    ...actions.map((action, index): Entry => [["actions", index, "if"], action.if, SWITCH]),
    [["guard", "maxShare"], limits?.maxShare, SHARE],
    [["guard", "maxRows"], limits?.maxRows, COUNT],
    [["pace", "batchSize"], pace.batchSize, COUNT],
    [["pace", "rowsPerRun"], pace.rowsPerRun, COUNT],
    [["pace", "pause"], pace.pause, PAUSE],
    [["pace", "replicaLag"], pace.replicaLag, DURATION],
    [["pace", "waitWhile"], pace.waitWhile, SWITCH],
  ];
  return entries.flatMap(([path, lookup, measure]) =>
    isLookup(lookup) ? [{ path, lookup, measure, perGroup: path[0] !== "guard" && path[0] !== "pace" }] : [],
  );
}
