// What a policy and its table can be made of. Each entry says what the manual promises, and nothing of how.
import { createHash } from "node:crypto";

export const BUCKET = "files";
export const ARCHIVE = "archive";
export const FACES = "faces";
export const FEEDS = 6;

const UNCHANGING = ["id", "title", "album_id", "feed"];

const objects = (keys) => keys.filter(Boolean).map((key) => `object ${key}`);
const faces = (ids) => ids.filter(Boolean).map((id) => `face ${id}`);
const ownColumnsRead = (actions) => actions.flatMap(({ reads }) => reads ?? []);

const RESTRICTING = `
  alter table notes drop constraint notes_item_id_fkey, add foreign key (item_id) references items;
  alter table replies drop constraint replies_note_id_fkey, add foreign key (note_id) references notes;`;
const DELETING = { needsKey: true, deletes: true, apply: () => undefined, finishes: () => true };
const NOTE_FILES = {
  ofNotes: { resources: [{ deleteObjects: { bucket: BUCKET, key: "file_key" } }] },
  names: (item) => objects(item.notes.map((note) => note.file_key)),
};
/** Batches so small that many of the families are too large for one. */
const GRADUAL = { isGradual: true, policy: { pace: { batchSize: 1 } }, cost: 16 };

/**
 * - `write(earlier)`: the action as a policy file has it.
 * - `apply(item, earlier)`: the item after it, or undefined once it is gone. Applying it twice changes nothing.
 * - `names(item)`: the resources that it deletes, from the item's columns in `reads`, or else from its notes.
 * - `clears`: a column that it empties, which no later action may read.
 * - `copies`: the columns that its copy must have.
 * - `archives`: whether what is deleted must be in the archive.
 * - `finishes(action)`: whether it can be what ends that outside action.
 * - `schema`: what it needs in the database. `policy`, `ofNotes`: what it needs in the policy, and in `tables.notes`.
 * - `cost`: about how many rows could be deleted in the time it takes for one.
 */
export const ACTIONS = {
  delete: { write: () => "delete", deletes: true, apply: () => undefined, finishes: () => true },
  "drop partitions": {
    write: () => ({ delete: { partitions: "drop" } }),
    ...DELETING,
    needsKey: false,
    drops: true,
  },
  "delete with": {
    write: () => ({ delete: { with: ["replies", "notes"] } }),
    ...DELETING,
    schema: RESTRICTING,
  },
  "delete with all": {
    write: () => ({ delete: { with: "all" } }),
    ...DELETING,
    schema: RESTRICTING,
    takesAll: true,
  },
  "delete with resources": { write: () => "delete", ...DELETING, ...NOTE_FILES, cost: 4 },
  "delete gradually": { write: () => ({ delete: { gradually: true } }), ...DELETING, ...GRADUAL },
  "delete gradually with resources": {
    write: () => ({ delete: { with: ["replies", "notes"], gradually: true } }),
    ...{ ...DELETING, ...GRADUAL, ...NOTE_FILES },
    schema: RESTRICTING,
  },
  stamp: {
    write: () => ({ set: { status: "archived", email: { sql: "md5(email)" }, archived_at: "now()" } }),
    stamps: true,
    masks: true,
    apply: (item) =>
      item.archived_at ? item : { ...item, status: "archived", email: md5(item.email), archived_at: true },
    finishes: () => true,
  },
  "mask without a stamp": {
    write: () => ({ set: { email: { sql: "'gone-' || id" } } }),
    masks: true,
    apply: (item) => ({ ...item, email: `gone-${item.id}` }),
  },
  clear: {
    write: (earlier) => ({ set: cleared(earlier) }),
    clears: "token",
    apply: (item, earlier) => ({ ...item, ...cleared(earlier) }),
    finishes: ({ reads }) => reads !== undefined,
  },
  "related set": {
    write: () => ({ set: { hidden_at: "now()" }, related: "notes" }),
    needsKey: true,
    stamps: true,
    apply: (item) => ({ ...item, notes: item.notes.map((note) => ({ ...note, hidden_at: true })) }),
    finishes: ({ reads }) => reads === undefined,
  },
  "copy columns": {
    write: () => ({ copy: { into: "copies", columns: { id: "id", title: "title" } } }),
    copies: ["id", "title"],
  },
  "copy whole": { write: () => ({ copy: { into: "copies" } }), copies: UNCHANGING },
  "copy or fail": {
    write: () => ({ copy: { into: "copies", columns: { id: "id", title: "title" }, onConflict: "fail" } }),
    schema: "create unique index on copies (id);",
    copies: ["id", "title"],
  },
  "copy or ignore": {
    write: () => ({ copy: { into: "copies", onConflict: "ignore" } }),
    schema: "create unique index on copies (id);",
    copies: UNCHANGING,
  },
  rollup: {
    write: () => ({ rollup: { into: "copies", by: { id: "id" }, max: { title: "title" }, count: "hits" } }),
    schema: "create unique index on copies (id);",
    copies: ["id", "title"],
    counts: true,
  },
  archive: { write: () => ({ archive: { to: `s3://${ARCHIVE}` } }), archives: true },
  "objects by key": {
    write: () => ({ deleteObjects: { bucket: BUCKET, key: ["file_key", "thumb_key"] } }),
    reads: ["file_key", "thumb_key"],
    names: (item) => objects([item.file_key, item.thumb_key]),
    cost: 4,
  },
  "objects under": {
    write: () => ({ deleteObjects: { bucket: BUCKET, under: "folder", prefix: "folders/" } }),
    reads: ["folder"],
    names: ({ folder }) => objects(folder ? [`${folder}a`, `${folder}b`] : []),
    cost: 16,
  },
  "related objects": {
    write: () => ({ deleteObjects: { bucket: BUCKET, key: "file_key" }, related: "notes" }),
    names: (item) => objects(item.notes.map((note) => note.file_key)),
    cost: 4,
  },
  faces: {
    write: () => ({ deleteFaces: { collection: FACES, face: "face" } }),
    reads: ["face"],
    names: (item) => faces([item.face]),
    cost: 4,
  },
  "related faces": {
    write: () => ({ deleteFaces: { collection: FACES, face: "face" }, related: "notes" }),
    names: (item) => faces(item.notes.map((note) => note.face)),
    cost: 4,
  },
  collection: {
    write: () => ({ deleteCollection: { id: "collection", prefix: "item-" } }),
    reads: ["collection"],
    names: ({ collection }) => (collection ? [`collection ${collection}`] : []),
    cost: 20,
  },
  call: {
    write: () => ({ call: { handler: "forget", columns: "token", batchSize: 20 } }),
    reads: ["token"],
    names: ({ token }) => (token ? [`record ${token}`] : []),
    cost: 4,
  },
  "related call": {
    write: () => ({ call: "forget", related: "notes" }),
    names: (item) => item.notes.map(({ id }) => `record note-${id}`),
    cost: 4,
  },
};

const EVERYDAY = { keep: ["pinned"], table: "keyed", upkeep: "vacuum" };

/** The first seeds. The manual's own orders, on a table where nothing but updates moves rows, come first. */
export const OPENINGS = [
  { ...EVERYDAY, order: ["copy columns", "delete"], pace: "batchSize", search: "pages" },
  { ...EVERYDAY, order: ["stamp", "delete"], pace: "pause", search: "pages" },
  { ...EVERYDAY, order: ["stamp", "clear"], pace: "batchSize", search: "groups" },
  { order: ["copy columns", "delete with"], upkeep: "cluster" },
  { order: ["delete"], pace: "unpaced", undo: "no undo", search: "pages", upkeep: "vacuum full" },
  { order: ["stamp"], pace: "batchSize", search: "index" },
  { order: ["objects by key", "related objects", "delete"], keep: ["pinned", "starred"] },
  { order: ["related set", "collection", "clear"] },
  { order: ["copy columns", "related set", "faces", "delete"] },
  { order: ["delete with resources"], keep: ["flagged note"] },
  { order: ["delete gradually with resources"], keep: ["pinned", "flagged note"], undo: "undo" },
  { ...EVERYDAY, order: ["archive", "delete with"], pace: "batchSize", undo: "no undo" },
  { order: ["archive", "delete"], table: "keyless", pace: "unpaced" },
  { order: ["drop partitions"], keep: ["pinned"], pace: "unpaced", undo: "undo" },
  { order: ["archive", "drop partitions"], keep: ["pinned"], search: "groups", pace: "unpaced" },
  { ...EVERYDAY, order: ["delete"], keep: ["starred"], pace: "unpaced", undo: "no undo", search: "pages" },
];

/** `holds(world)` gives a test of an item, and `like` names the rule whose writers protect under this one too.
 * There, `world` has every item there has been and the held albums. */
export const KEEPS = {
  pinned: { write: () => ({ where: "pinned" }), holds: () => (item) => item.pinned },
  starred: {
    write: () => ({ related: "stars", where: "active" }),
    needsKey: true,
    holds: () => (item) => item.star === true,
  },
  "on hold": {
    write: () => ({ related: "albums", where: "on_hold" }),
    holds: (world) => (item) => world.heldAlbums.has(item.album_id),
  },
  referenced: {
    write: ({ table }) => ({ referenced: { except: ["notes", ...(table.blocks ? ["invoices"] : [])] } }),
    like: "starred",
    needsKey: true,
    holds: () => (item) => item.star !== null,
  },
  "starred through a stop": {
    write: () => ({ related: "stars", through: { related: "items", join: { id: "id" } }, where: "active" }),
    like: "starred",
    needsKey: true,
    holds: () => (item) => item.star === true,
  },
  "held as a family": {
    ofAlbums: { keep: [{ where: "on_hold", family: true }] },
    like: "on hold",
    holds: (world) => (item) => world.heldAlbums.has(item.album_id),
  },
  "not chosen by its album": {
    policy: { where: { related: "albums", where: "not on_hold" } },
    like: "on hold",
    holds: (world) => (item) => world.heldAlbums.has(item.album_id),
  },
  "flagged note": {
    ofNotes: { keep: [{ where: "flagged" }] },
    needsKey: true,
    holds: () => (item) => item.notes.some(({ flagged }) => flagged),
  },
  newest: {
    write: (shape) => ({ newest: newestCount(shape) }),
    holds({ items }, shape) {
      const ranked = [...items.values()].sort((a, b) => b.created_at - a.created_at);
      const groups = shape.search.policy?.groupBy
        ? Array.from({ length: FEEDS }, (_, feed) => ranked.filter((item) => item.feed === feed))
        : [ranked];
      const ids = new Set(groups.flatMap((group) => group.slice(0, newestCount(shape))).map(({ id }) => id));
      return ({ id }) => ids.has(id);
    },
  },
};

export const PACES = {
  unpaced: () => ({}),
  batchSize: (oldRows) => ({ pace: { batchSize: Math.max(4, Math.ceil(oldRows / 10)) } }),
  pause: (oldRows) => ({ pace: { batchSize: Math.max(8, Math.ceil(oldRows / 6)), pause: "15ms" } }),
  rowsPerRun: (oldRows) => ({ pace: { rowsPerRun: Math.ceil(oldRows / 2) } }),
};

export const UNDOS = { "no undo": {}, undo: { undo: "1 day" } };

/** What invites each way of finding rows. The fourth, by key, comes with any outside action. */
export const SEARCHES = {
  pages: { youngPerOld: 0.3 },
  index: { schema: "create index on items (created_at);", youngPerOld: 21, mostRows: 48 },
  groups: { policy: { groupBy: "feed" }, youngPerOld: 0.3 },
};

/** Room on each page lets an update stay there, so that the addresses of dead versions are soon used again. */
const ROOMY = "with (fillfactor = 85)";
const keyed = (columns) => `create table items (${columns}, primary key (id)) ${ROOMY};`;

export const TABLES = {
  keyed: { hasKey: true, create: keyed },
  keyless: { create: (columns) => `create table items (${columns}) ${ROOMY}; create index on items (id);` },
  partitioned: {
    hasKey: true,
    create: (columns) => `
      create table items (${columns}, primary key (id)) partition by hash (id);
      create table items_0 partition of items for values with (modulus 2, remainder 0) ${ROOMY};
      create table items_1 partition of items for values with (modulus 2, remainder 1) ${ROOMY};`,
  },
  "by time": {
    isByTime: true,
    create: (columns) => `
      create table items (${columns}) partition by range (created_at);
      create index on items (id);
      create table items_other partition of items default;
      do $$ begin for n in 0..21 loop
        execute format('create table items_%s partition of items for values from (%L) to (%L) ${ROOMY}',
          n, current_date - 15 * n - 10, current_date - 15 * n + 5);
      end loop; end $$;`,
  },
  "with blockers": {
    hasKey: true,
    create: keyed,
    fill: `
      create table invoices (item_id int primary key references items);
      insert into invoices select id from items where id % 17 = 0;`,
    blocks: ({ id }, shape) => id % 17 === 0 && id <= shape.oldRows + shape.youngRows,
  },
};

export const UPKEEPS = {
  vacuum: ["vacuum items"],
  "vacuum full": ["vacuum items", "vacuum full items"],
  cluster: ["vacuum items", "cluster items using items_title"],
};

/** Enough to reach past the young rows into the old. */
function newestCount({ youngRows, oldRows, search }) {
  return Math.ceil((youngRows + oldRows / 5) / (search.policy?.groupBy ? FEEDS : 1));
}

function cleared(earlier) {
  return Object.fromEntries(["token", ...ownColumnsRead(earlier)].map((column) => [column, null]));
}

export function md5(text: string) {
  return createHash("md5").update(text).digest("hex");
}
