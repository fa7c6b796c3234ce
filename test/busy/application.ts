// The application: albums hold items, which have a star, notes with replies, and resources outside the database.
// An item is read with all that hangs on it, as one value, so that two states of it can simply be compared.
import { archived, download } from "../archive/duckdb.ts";
import { createDatabase } from "../support/database.ts";
import { EXPIRY_DAYS } from "./shapes.ts";
import { ARCHIVE, BUCKET, FACES, FEEDS, md5 } from "./variants.ts";

export const ALBUMS = 40;
export const FIRST_HELD_ALBUM = 1;
const DAY_MS = 86_400_000;

const COLUMNS = `
  id int not null, album_id int not null references albums, feed int not null, created_at timestamptz not null,
  title text not null, pinned boolean not null, hits int not null,
  status text, email text, token text, archived_at timestamptz,
  file_key text, thumb_key text, folder text, face text, collection text`;

function schemaOf({ table, search, actions }) {
  const toItem = table.hasKey ? "references items on delete cascade" : "";
  return `
    create table albums (id int primary key, on_hold boolean not null);
    insert into albums select id, id = ${FIRST_HELD_ALBUM} from generate_series(1, ${ALBUMS}) id;
    ${table.create(COLUMNS)}
    create index items_title on items (title);
    create table stars (item_id int primary key ${toItem}, active boolean not null);
    create table notes (id int primary key, item_id int not null ${toItem}, hidden_at timestamptz, file_key text, face text, flagged boolean);
    create index on notes (item_id);
    create table replies (id int primary key, note_id int not null references notes on delete cascade);
    create index on replies (note_id);
    create table copies as table items with no data;
    ${[search, ...actions].map(({ schema }) => schema ?? "").join("\n")}`;
}

const faceId = (name) => md5(name).replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");

/** Mostly a name of its own. Only the first rows share, since the manual lets a new row name what is being deleted. */
function nameFor({ random, shape }, own: string, mayShare: boolean) {
  return mayShare && random.chance(0.2) ? `shared-${random.below(1 + shape.oldRows / 8)}` : own;
}

export function newNote(app, item_id: number, mayShare = false) {
  const id = ++app.lastNoteId;
  return {
    ...{ id, item_id, hidden_at: false, flagged: false },
    file_key: `files/${nameFor(app, `note-${id}`, mayShare)}`,
    face: faceId(nameFor(app, `note-${id}`, mayShare)),
    replies: app.random.chance(0.3) ? [id] : [],
  };
}

export function newItem(app, { isOld, mayShare = false }) {
  const { random, shape } = app;
  const id = ++app.lastItemId;
  const name = (kind: string) => nameFor(app, `${kind}-${id}`, mayShare);
  const days = isOld ? EXPIRY_DAYS + 1 + random.below(300) : 1 + random.below(EXPIRY_DAYS - 2);
  const inAnotherFolder = `folders/folder-${1 + random.below(shape.oldRows)}/a`;
  const notes = shape.table.hasKey ? random.pick(isOld ? [0, 1, 1, 2] : [0, 0, 0, 1]) : 0;
  return {
    ...{ id, album_id: 1 + random.below(ALBUMS), feed: id % FEEDS, title: md5(`${id}`) },
    created_at: app.startedAt - days * DAY_MS - id * 1000,
    ...{ pinned: random.chance(0.03), hits: 0 },
    ...{ status: "live", email: `${id}@example.com`, token: `token-${id}`, archived_at: false },
    file_key: `files/${name("file")}`,
    thumb_key: random.pick([
      null,
      `files/${name("thumb")}`,
      mayShare && id % 5 === 0 ? inAnotherFolder : null,
    ]),
    folder: `folders/${name("folder")}/`,
    face: faceId(name("face")),
    collection: `item-${name("collection")}`,
    star: shape.table.hasKey && random.chance(0.4) ? random.chance(0.1) : null,
    notes: Array.from({ length: notes }, () => newNote(app, id, mayShare)),
  };
}

const insertInto = (sql, table: string, rows) =>
  rows.length > 0 &&
  sql`insert into ${sql(table)} select * from json_populate_recordset(null::${sql(table)}, ${JSON.stringify(rows)}::text::json)`;

export async function insertNotes(sql, notes) {
  const replies = notes.flatMap((note) => note.replies.map((id) => ({ id, note_id: note.id })));
  await insertInto(
    sql,
    "notes",
    notes.map((note) => ({ ...note, hidden_at: null })),
  );
  await insertInto(sql, "replies", replies);
}

export async function insertItems(sql, items) {
  const rows = items.map((item) => ({ ...item, created_at: new Date(item.created_at), archived_at: null }));
  const stars = items.flatMap(({ id, star }) => (star === null ? [] : { item_id: id, active: star }));
  await insertInto(sql, "items", rows);
  await insertInto(sql, "stars", stars);
  await insertNotes(
    sql,
    items.flatMap(({ notes }) => notes),
  );
}

/** A stamp is read as whether it is there. */
export async function readItems(sql, condition = sql`true`) {
  const rows = await sql`
    select items.*, archived_at is not null as archived_at,
      (extract(epoch from created_at) * 1000)::float8 as created_at,
      (select active from stars where item_id = items.id) as star,
      (select coalesce(json_agg(note order by id), '[]') from (
        select id, item_id, hidden_at is not null as hidden_at, flagged, file_key, face,
          array(select id from replies where note_id = notes.id) as replies
        from notes where item_id = items.id) as note) as notes
    from items where ${condition}`;
  return [...rows];
}

export const namesOf = ({ actions }, item) => actions.flatMap(({ names }) => names?.(item) ?? []);

export function createResources({ aws, shape, records }, item) {
  for (const [kind, name] of namesOf(shape, item).map((each) => each.split(" "))) {
    if (kind === "object") aws.s3.buckets.get(BUCKET).put(name);
    else if (kind === "record") records.add(name);
    else if (kind === "face") aws.rekognition.collections.get(FACES).add(name);
    else aws.rekognition.createCollection(name);
  }
}

/** Everything that is there now. Nothing may be writing. */
export async function observe({ sql, aws, records }) {
  const { collections } = aws.rekognition;
  const archive = download(aws.s3.buckets.get(ARCHIVE));
  return {
    rows: await readItems(sql),
    copies: [...(await sql`table copies`)],
    archived: [
      ...(await archived(archive, "public.items", "concat_ws(' ', 'item', id, title, hits)")),
      ...(await archived(archive, "public.notes", "'note ' || id")),
      ...(await archived(archive, "public.replies", "'reply ' || id")),
    ],
    resources: [
      ...aws.s3.buckets
        .get(BUCKET)
        .keys()
        .map((key) => `object ${key}`),
      ...[...records].map((name) => `record ${name}`),
      ...[...collections.get(FACES)].map((id) => `face ${id}`),
      ...[...collections.keys()].filter((id) => id !== FACES).map((id) => `collection ${id}`),
    ],
  };
}

/**
 * `ledger` is the application's own account. `items` is every item as it would be without retention, and
 * `protections` has each protected item as it was when its first protection was acknowledged.
 */
export async function startApplication(shape, random, aws) {
  const { sql, url } = await createDatabase(schemaOf(shape));
  const app = {
    shape,
    random,
    aws,
    sql,
    url,
    records: new Set(),
    startedAt: Date.now(),
    lastItemId: 0,
    lastNoteId: 0,
  };
  const total = shape.oldRows + shape.youngRows;
  const isOld = (index) => (index * shape.oldRows) % total < shape.oldRows;
  const items = Array.from({ length: total }, (_, index) =>
    newItem(app, { isOld: isOld(index), mayShare: true }),
  );

  aws.s3.createBucket(BUCKET);
  aws.s3.createBucket(ARCHIVE);
  aws.rekognition.collections.clear();
  aws.rekognition.createCollection(FACES);
  for (const item of items) createResources(app, item);
  await insertItems(sql, items);
  if (shape.table.fill) await sql.unsafe(shape.table.fill);
  // A row's first address is kept for its indexes. Only those of its later versions are given to other rows.
  for (let part = 0; part < 8; part++) await sql`update items set hits = hits where id % 8 = ${part}`;
  await sql`analyze albums, items, stars, notes, replies`;

  const ledger = {
    items: new Map(items.map((item) => [item.id, item])),
    heldAlbums: new Set([FIRST_HELD_ALBUM]),
    asInserted: new Map(items.map((item) => [item.id, { ...item }])),
    protections: new Map(),
  };
  return Object.assign(app, { ledger, oldIds: items.filter((_, index) => isOld(index)).map(({ id }) => id) });
}
