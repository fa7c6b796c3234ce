// A shape is one choice from each table of variants. A seed always gives the same one.
import { ACTIONS, KEEPS, md5, OPENINGS, PACES, SEARCHES, TABLES, UNDOS, UPKEEPS } from "./variants.ts";

export const SHORT_RUN = 24;
export const EXPIRY_DAYS = 30;
const MOST_ROWS = 400;
const MOST_ACTIONS = 5;

const CHOICES = { pace: PACES, undo: UNDOS, search: SEARCHES, table: TABLES, upkeep: UPKEEPS };
export const VARIANTS = [ACTIONS, KEEPS, ...Object.values(CHOICES)].flatMap(Object.keys);
export const variantsOf = (choice) => Object.values(choice).flat();

export function seeded(name: string) {
  let drawn = 0;
  const next = () => Number.parseInt(md5(`${name}/${drawn++}`).slice(0, 8), 16) / 2 ** 32;
  const below = (limit: number) => Math.floor(next() * limit);
  return { below, chance: (share: number) => next() < share, pick: (list) => list[below(list.length)] };
}

/** "Orders that are refused", in the manual. */
function isLegal(order) {
  const actions = order.map((name) => ACTIONS[name]);
  if (actions.at(-1).drops && actions.some(({ needsKey, names }) => needsKey || names)) return false;
  if (new Set(order).size < order.length || actions.filter(({ copies }) => copies).length > 1) return false;
  if (actions.filter(({ masks }) => masks).length > 1) return false;
  if (actions.some(({ counts }) => counts) && !actions.at(-1).deletes) return false;
  return actions.every((action, index) => {
    const later = actions.slice(index + 1);
    if (action.deletes) return later.length === 0;
    if (action.names && !action.reads && later.some(({ isGradual }) => isGradual)) return false;
    if (later.some(({ reads }) => reads?.includes(action.clears))) return false;
    if (action.archives) return later.some(({ deletes }) => deletes);
    if (action.copies) return later.length > 0;
    return !action.names || later.some((next) => next.finishes?.(action));
  });
}

/** The actions that come before a call commit before it. */
export function mayStopHalfway(actions) {
  const firstCall = actions.findIndex(({ names }) => names);
  return firstCall > 0 && actions.slice(0, firstCall).some(({ apply }) => apply);
}

function fits({ order, keep, table, undo }) {
  const actions = order.map((name) => ACTIONS[name]);
  if (undo === "undo" && actions.some(({ counts }) => counts)) return false;
  // The newest rows are counted among those that match the policy's where, which the oracle does not follow.
  if (keep.includes("newest") && keep.includes("not chosen by its album")) return false;
  // A kept note saves its item only from a delete, and from what commits with that.
  if (keep.includes("flagged note") && (!actions.at(-1).deletes || mayStopHalfway(actions))) return false;
  if (actions.at(-1).drops && !TABLES[table].isByTime) return false;
  if (TABLES[table].blocks && actions.at(-1).takesAll) return false;
  const parts = [...actions, ...keep.map((name) => KEEPS[name])];
  return TABLES[table].hasKey || !parts.some(({ needsKey, names }) => needsKey || names);
}

function drawUntil(draw, isGood) {
  for (;;) {
    const drawn = draw();
    if (isGood(drawn)) return drawn;
  }
}

/** Any legal order can come up. Most of those leave the database, so half the draws are kept inside it. */
function drawOrder(random) {
  const staysInside = random.chance(0.5);
  const pool = Object.keys(ACTIONS).filter((name) => !(staysInside && ACTIONS[name].names));
  const length = staysInside ? 1 + random.below(MOST_ACTIONS - 1) : 2 + random.below(MOST_ACTIONS - 1);
  return drawUntil(() => Array.from({ length }, () => random.pick(pool)), isLegal);
}

function drawChoice(random, fixed = {}) {
  const order = drawOrder(random);
  const draw = () => ({
    order,
    keep: Object.keys(KEEPS).filter((name) =>
      random.chance(name === "newest" || KEEPS[name].like ? 0.2 : 0.6),
    ),
    ...Object.fromEntries(Object.entries(CHOICES).map(([key, of]) => [key, random.pick(Object.keys(of))])),
    ...fixed,
  });
  return drawUntil(draw, fits);
}

/** Each seed of the short run takes, of many draws, the one with most variants that are new. */
function shortRun() {
  const chosen = [];
  for (let seed = 0; seed < SHORT_RUN; seed++) {
    const random = seeded(`shape ${seed}`);
    const seen = new Set(chosen.flatMap(variantsOf));
    const novelty = (choice) => variantsOf(choice).filter((name) => !seen.has(name)).length;
    const draws = Array.from({ length: 30 }, () => drawChoice(random, OPENINGS[seed]));
    chosen.push(draws.reduce((best, next) => (novelty(next) > novelty(best) ? next : best)));
  }
  return chosen;
}

const SHORT_CHOICES = shortRun();

export const choiceOf = (seed: number) => SHORT_CHOICES[seed] ?? drawChoice(seeded(`shape ${seed}`));

export function shapeOf(choice) {
  const actions = choice.order.map((name) => ACTIONS[name]);
  const keeps = choice.keep.map((name) => KEEPS[name]);
  const search = SEARCHES[choice.search];
  const cost = actions.reduce((sum, action) => sum + (action.cost ?? 0), 1);
  const oldRows = Math.min(Math.ceil(MOST_ROWS / cost), search.mostRows ?? MOST_ROWS);
  const shape = {
    ...{ choice, actions, keeps, search, oldRows },
    youngRows: Math.ceil(oldRows * search.youngPerOld),
    table: TABLES[choice.table],
    upkeep: UPKEEPS[choice.upkeep],
  };
  const ownKeeps = keeps.filter(({ write }) => write);
  const notes = Object.assign({}, ...[...actions, ...keeps].map(({ ofNotes }) => ofNotes));
  const policy = {
    table: "items",
    age: "created_at",
    expire: { after: `${EXPIRY_DAYS} days` },
    ...(ownKeeps.length > 0 && { keep: ownKeeps.map((keep) => keep.write(shape)) }),
    ...search.policy,
    ...Object.assign({}, ...keeps.map((keep) => keep.policy)),
    ...PACES[choice.pace](oldRows),
    ...actions.at(-1).policy,
    ...UNDOS[choice.undo],
    guard: { maxRows: 1_000_000 },
    actions: actions.map((action, index) => action.write(actions.slice(0, index))),
  };
  return {
    ...shape,
    policy,
    tables: { notes, albums: Object.assign({}, ...keeps.map(({ ofAlbums }) => ofAlbums)) },
    honours: (name) => choice.keep.some((each) => each === name || KEEPS[each].like === name),
    isGradual: actions.at(-1).isGradual,
  };
}
