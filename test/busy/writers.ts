// What the application does while a policy runs. A write enters the ledger once it has committed.
import { setTimeout as sleep } from "node:timers/promises";
import {
  ALBUMS,
  createResources,
  insertItems,
  insertNotes,
  newItem,
  newNote,
  readItems,
} from "./application.ts";
import { hasAdvanced } from "./oracle.ts";

const FOREIGN_KEY_VIOLATION = "23503";
/** Counted from the first batch. A run that outlasts the writers can say `done`, which is then checked. */
const RUSH_MS = 500;

/** Waits that let a writer reach about this share of the old rows in a second. */
const reaching = (share: number) => (shape) => 1000 / (share * Math.max(shape.oldRows, 30));

/**
 * Commits a write that the keep rule `keep` honours. What it protects is read after the write and before the
 * commit: a batch that it waited for has ended by then, and no later one may touch those items.
 */
async function protect({ sql, shape, ledger }, keep: string, write, condition) {
  const items = await sql.begin(async (tx) => ((await write(tx)).count > 0 ? readItems(tx, condition) : []));
  for (const item of shape.honours(keep) ? items : []) {
    if (!ledger.protections.has(item.id)) ledger.protections.set(item.id, item);
  }
  return items.map(({ id }) => ledger.items.get(id));
}

/** Without a key, `restore` knows a row only by its values, and rightly reports one that was edited since. */
const isEditable = ({ sql, shape }) =>
  shape.table.hasKey || !shape.policy.undo ? sql`true` : sql`archived_at is null and token is not null`;

async function protectOne(app, keep: string, write, change) {
  const id = app.random.pick(app.oldIds);
  const [item] = await protect(app, keep, (tx) => write(tx, id), app.sql`id = ${id}`);
  if (item) Object.assign(item, change);
}

const WRITERS = {
  update: {
    waitMs: () => 1,
    async write(app) {
      const { sql, shape, random, oldIds, ledger } = app;
      const ids = Array.from({ length: Math.ceil(shape.oldRows / 25) }, () => random.pick(oldIds));
      const updated = await sql`
        update items set hits = hits + 1 where id = any(${ids}::int[]) and ${isEditable(app)} returning id`;
      for (const { id } of updated) ledger.items.get(id).hits += 1;
    },
  },
  pin: {
    waitMs: reaching(0.5),
    write: (app) =>
      protectOne(
        app,
        "pinned",
        (tx, id) => tx`update items set pinned = true where id = ${id} and ${isEditable(app)}`,
        {
          pinned: true,
        },
      ),
  },
  "insert a star": {
    needsKey: true,
    waitMs: reaching(0.3),
    write: (app) =>
      protectOne(
        app,
        "starred",
        // A star that has gone ahead of its item could not be restored beside a new one.
        (tx, id) =>
          app.shape.isGradual && app.ledger.items.get(id).star !== null
            ? { count: 0 }
            : tx`insert into stars values (${id}, true) on conflict do nothing`,
        {
          star: true,
        },
      ).catch((error) => {
        if (error.code !== FOREIGN_KEY_VIOLATION) throw error;
      }),
  },
  "update a star": {
    needsKey: true,
    waitMs: reaching(0.3),
    write: (app) =>
      protectOne(app, "starred", (tx, id) => tx`update stars set active = true where item_id = ${id}`, {
        star: true,
      }),
  },
  "flag a note": {
    needsKey: true,
    waitMs: reaching(0.5),
    async write(app) {
      const [note] = app.ledger.items.get(app.random.pick(app.oldIds)).notes;
      if (!note || !app.shape.choice.keep.includes("flagged note")) return;
      const write = (tx) => tx`update notes set flagged = true where id = ${note.id}`;
      const [item] = await protect(app, "flagged note", write, app.sql`id = ${note.item_id}`);
      if (item) note.flagged = true;
    },
  },
  hold: {
    waitMs: () => 100,
    async write(app) {
      const id = 1 + app.random.below(ALBUMS);
      const write = (tx) => tx`update albums set on_hold = true where id = ${id}`;
      await protect(app, "on hold", write, app.sql`album_id = ${id}`);
      app.ledger.heldAlbums.add(id);
    },
  },
  "insert an item": {
    waitMs: reaching(0.1),
    async write(app) {
      const item = newItem(app, { isOld: app.random.chance(0.7) });
      createResources(app, item);
      const { shape, ledger } = app;
      const isHeld = shape.honours("on hold") && ledger.heldAlbums.has(item.album_id);
      await app.sql.begin((tx) => insertItems(tx, [item]));
      ledger.items.set(item.id, item);
      ledger.asInserted.set(item.id, { ...item });
      if (isHeld) ledger.protections.set(item.id, structuredClone(item));
    },
  },
  "insert a note": {
    needsKey: true,
    waitMs: reaching(0.1),
    async write(app) {
      const item = app.ledger.items.get(app.random.pick(app.oldIds));
      const note = newNote(app, item.id);
      const isAdded = await app.sql.begin(async (tx) => {
        await tx`select from items where id = ${item.id} for key share`;
        const [found] = await readItems(tx, tx`id = ${item.id}`);
        // A new note would make an archived item match again, and so be copied and counted twice, rightly.
        if (hasAdvanced(app.shape, item, found)) return false;
        createResources(app, { notes: [note] });
        await insertNotes(tx, [note]);
        return true;
      });
      if (isAdded) item.notes.push(note);
    },
  },
  upkeep: {
    waitMs: () => 60,
    write: ({ sql, shape, random }) =>
      sql.unsafe(random.pick(shape.upkeep)).catch((error) => {
        // PostgreSQL 14 can only rewrite it unsorted, which moves its rows too.
        if (error.message !== "cannot cluster a partitioned table") throw error;
        return sql`vacuum full items`;
      }),
  },
};

/** Runs `work` with every writer going for all of it or for its start, and returns when they have stopped. */
export async function whileBusy(app, work) {
  const stop = new AbortController();
  const stopped = new Promise((resolve) => stop.signal.addEventListener("abort", resolve));
  let rush;
  const onBatch = () => {
    rush ??= setTimeout(() => stop.abort(), RUSH_MS);
  };
  const writing = Object.values(WRITERS)
    .filter(({ needsKey }) => app.shape.table.hasKey || !needsKey)
    .map(async ({ waitMs, write }) => {
      const wait = () =>
        Promise.race([stopped, sleep(waitMs(app.shape) * 2 * (app.random.below(100) / 100))]);
      for (await wait(); !stop.signal.aborted; await wait()) await write(app);
    });
  const outcomes = await Promise.allSettled([work(onBatch).finally(() => stop.abort()), ...writing]);
  clearTimeout(rush);
  const failure = outcomes.find(({ status }) => status === "rejected");
  if (failure) throw failure.reason;
  return outcomes[0].value;
}

/** Transactions that hold one restored row while they wait for another. None may be a deadlock's victim, or wait long. */
export async function whileLocking({ sql, random, oldIds }, work) {
  let isOver = false;
  async function lockPairs() {
    while (!isOver) {
      const [first, second] = [random.pick(oldIds), random.pick(oldIds)];
      await sql.begin(async (tx) => {
        await tx`select from items where id = ${first} for update`;
        await sleep(5);
        await tx`select from albums where id = ${1 + (second % ALBUMS)} for update`;
      });
      await sleep(20);
    }
  }
  const [result] = await Promise.all([
    work().finally(() => {
      isOver = true;
    }),
    lockPairs(),
  ]);
  return result;
}
