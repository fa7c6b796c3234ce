// Compares what is there with the application's ledger and the manual. It knows nothing of the engine.
import { FIRST_HELD_ALBUM, namesOf } from "./application.ts";
import { EXPIRY_DAYS, mayStopHalfway } from "./shapes.ts";

/** Node's own comparison minds prototypes, and under jest the driver's objects have other ones than ours. */
function same(a, b) {
  if (a === b) return true;
  if (!a || !b || typeof a !== "object" || a.length !== b.length) return false;
  for (const key in a) if (!same(a[key], b[key])) return false;
  return true;
}

const byId = (rows) => new Map(rows.map((row) => [row.id, row]));
const isFlagged = ({ flagged }) => flagged;
const idsOf = (rows) => rows.map(({ id }) => id);
const without = (names, others) => [...new Set(names)].filter((name) => !others.has(name));

const applying = (actions, index, item) =>
  actions[index].apply && item ? actions[index].apply(item, actions.slice(0, index)) : item;
const finished = ({ actions }, item) =>
  actions.reduce((sofar, _, index) => applying(actions, index, sofar), item);

/** Whether an action that had something to do for `earlier` has done it in `later`. */
export function hasAdvanced({ actions }, earlier, later) {
  const isPending = (item, index) => !same(applying(actions, index, item), item);
  return !later || actions.some((_, index) => isPending(earlier, index) && !isPending(later, index));
}

/** A test of whether the policy is to act on an item, in a world like the ledger. */
function expiryIn(world, shape) {
  const cutoff = Date.now() - EXPIRY_DAYS * 86_400_000;
  const keeps = shape.keeps.map((keep) => keep.holds(world, shape));
  return (item) => item.created_at < cutoff && !keeps.some((holds) => holds(item));
}

/** The items of the ledger, by how far the policy has got with them. */
function sortOut(shape, ledger, rows) {
  const found = byId(rows);
  const states = { untouched: [], finished: [], halfDone: [] };
  for (const item of ledger.items.values()) {
    const now = found.get(item.id);
    states[same(now, item) ? "untouched" : same(now, finished(shape, item)) ? "finished" : "halfDone"].push(
      item,
    );
  }
  return { found, ...states, touched: [...states.finished, ...states.halfDone] };
}

/** What is due now. A run that says `done` must deal with each, unless it is protected meanwhile. */
export function dueItems(shape, ledger, { rows }) {
  const isExpired = expiryIn(ledger, shape);
  const isBlocked = (item) => shape.actions.at(-1).deletes && shape.table.blocks?.(item, shape);
  return rows.filter((item) => isExpired(item) && !isBlocked(item) && !same(finished(shape, item), item));
}

function rowFaults(shape, ledger, { rows }, states) {
  const { found, touched } = states;
  // A row's rank only falls, so one that is among the newest now always was.
  const isExpired = expiryIn({ items: ledger.asInserted, heldAlbums: new Set([FIRST_HELD_ALBUM]) }, shape);
  const mayBeHalfDone = shape.isGradual || mayStopHalfway(shape.actions);
  const protections = [...ledger.protections.values()];
  // A kept note saves itself at once, and the rest of a gradual family soon after. Its item's protection saves them all.
  const savedNotes = protections.flatMap(({ notes }) =>
    notes.some(isFlagged) ? notes.filter(isFlagged) : notes,
  );
  return {
    "a protected note is lost": without(
      idsOf(shape.isGradual ? savedNotes : []),
      new Set(idsOf(rows.flatMap(({ notes }) => notes))),
    ),
    "an acknowledged protection is lost": idsOf(
      protections.filter((item) => hasAdvanced(shape, item, found.get(item.id))),
    ),
    "a row that never expired is changed or gone": idsOf(
      touched.filter(({ id }) => !isExpired({ ...ledger.asInserted.get(id), notes: [] })),
    ),
    "a row is neither as it was nor as the actions leave it": idsOf(
      states.halfDone.filter(({ id }) => !(mayBeHalfDone && found.has(id))),
    ),
    "a row is there twice, or was never written": idsOf(
      rows.filter((row) => found.get(row.id) !== row || !ledger.items.has(row.id)),
    ),
  };
}

function copyFaults(shape, ledger, { copies }, states) {
  const columns = shape.actions.find((action) => action.copies)?.copies;
  const copied = byId(copies);
  const differs = (copy) => columns?.some((column) => copy[column] !== ledger.items.get(copy.id)?.[column]);
  return {
    "a row went without its copy": idsOf(states.finished.filter(({ id }) => columns && !copied.has(id))),
    "a row is copied twice": idsOf(
      copies.filter(
        (copy) =>
          copied.get(copy.id) !== copy || (shape.actions.some(({ counts }) => counts) && copy.hits !== 1),
      ),
    ),
    "an untouched row is copied": idsOf(states.untouched.filter(({ id }) => copied.has(id))),
    "a copy differs from its row": idsOf(copies.filter(differs)),
  };
}

function archiveFaults({ actions }, _ledger, { archived }, states) {
  const below = ({ notes }) =>
    notes.flatMap((note) => [`note ${note.id}`, ...note.replies.map((reply) => `reply ${reply}`)]);
  // An item that was protected while it went gradually stays, and what it has lost is archived.
  const lostBy = (item) => {
    const now = states.found.get(item.id);
    return now
      ? without(below(item), new Set(below(now)))
      : [`item ${item.id} ${item.title} ${item.hits}`, ...below(item)];
  };
  const gone = actions.some(({ archives }) => archives) ? states.touched.flatMap(lostBy) : [];
  const expected = new Set(gone);
  return {
    "a row went, and is not in the archive as it was": without(gone, new Set(archived)),
    "a row is in the archive twice, or never went": archived.filter((row) => !expected.delete(row)),
  };
}

function resourceFaults(shape, ledger, { resources }, states) {
  const namedBy = (items) => new Set(items.flatMap((item) => namesOf(shape, item)));
  const halfDone = shape.isGradual
    ? states.halfDone.flatMap(({ id }) => states.found.get(id) ?? [])
    : states.halfDone;
  const [live, halfLive, dead] = [states.untouched, halfDone, states.finished].map(namedBy);
  // A row that bears the policy's stamp counts as gone, so it does not save what it shares with one that went.
  const needed = [
    ...live,
    ...(shape.actions.some(({ stamps }) => stamps) ? without(halfLive, dead) : halfLive),
  ];
  // One that was protected after its stamp may still save it: the resource has a kept row that names it.
  const keptLate = namedBy(
    states.finished.flatMap(({ id }) => (ledger.protections.has(id) && states.found.get(id)) || []),
  );
  // With undo, all but a handler's records stay for as long as their rows can come back.
  const waits = shape.policy.undo && !shape.hasUndoEnded;
  const saved = waits ? [...namedBy(states.touched)].filter((name) => !name.startsWith("record")) : [];
  return {
    "a surviving row names a resource that is gone": without(needed, new Set(resources)),
    "a row that can be restored names a resource that is gone": without(saved, new Set(resources)),
    "a resource is orphaned": without(resources, new Set([...live, ...halfLive, ...keptLate, ...saved])),
  };
}

/** `runs` has, for each run so far, the rows in its result and in the log. */
function totalFaults(shape, _ledger, { runs, statsRows }, states) {
  const actual = states.finished.length;
  const logged = runs.reduce((sum, run) => sum + run.logged, 0);
  const cap = shape.policy.pace?.rowsPerRun ?? Infinity;
  return {
    "the log's total is not exact": logged === actual ? [] : [{ logged, actual }],
    "stats disagrees with the log": statsRows === logged ? [] : [{ statsRows, logged }],
    "a result disagrees with the log": runs.filter((run) => run.rows !== run.logged),
    "a run passed its cap": runs.filter((run) => run.rows > cap),
  };
}

/** A run that has only told the price of `gradually` has not gone wrong. */
const isPartlyDeleted = ({ isGradual }, { errors }) =>
  isGradual && errors.length > 0 && errors.every((error) => /partly deleted/.test(error));

const onlyFaults = (faults) =>
  Object.fromEntries(Object.entries(faults).filter(([, cases]) => cases.length > 0));

/** Each thing that is wrong after a run, with its cases. `dueBefore` is what was due when the run began. */
export function faultsAfterRun(shape, ledger, seen, dueBefore) {
  const states = sortOut(shape, ledger, seen.rows);
  const { status, errors } = seen.runs.at(-1);
  const wasDue = byId(dueBefore);
  const left = idsOf(dueItems(shape, ledger, seen)).filter((id) => wasDue.has(id));
  const checks = [rowFaults, copyFaults, archiveFaults, resourceFaults, totalFaults];
  return onlyFaults({
    "the run failed":
      ["done", "behind"].includes(status) || isPartlyDeleted(shape, { errors }) ? [] : [status, ...errors],
    "the run says done, and left expired rows": status === "done" ? left : [],
    ...Object.assign({}, ...checks.map((check) => check(shape, ledger, seen, states))),
  });
}

export function faultsAtRest(shape, ledger, seen) {
  const { status, errors } = seen.runs.at(-1);
  return onlyFaults({
    "an expired row is left": idsOf(dueItems(shape, ledger, seen)),
    "a quiet run does not say done": status === "done" || isPartlyDeleted(shape, { errors }) ? [] : [status],
  });
}

export function faultsAfterRestore(ledger, { rows, copies }, conflicts) {
  const found = byId(rows);
  return onlyFaults({
    "a row is not back as it was": idsOf(
      [...ledger.items.values()].filter((item) => !same(found.get(item.id), item)),
    ),
    "a row is back twice": idsOf(rows.filter((row) => found.get(row.id) !== row)),
    "a copy is not withdrawn": idsOf(copies),
    "restore met a conflict": conflicts,
  });
}
