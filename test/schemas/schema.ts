/*
 * Draws a schema, as plain data: tables, the links between them, triggers and rows. `sql.ts` writes it out, and the
 * oracle reads it. Every row has a `uid` that never changes and that no policy uses, by which the oracle follows it.
 */
import { range } from "../support/engine.ts";
import { TRIGGERS } from "./triggers.ts";

const NAMES = ["teams", "boards", "cards", "notes", "files", "marks"];
const ZONES = ["UTC", "America/Los_Angeles", "Asia/Kolkata", "Pacific/Auckland"];

export const EXPIRY_DAYS = 30;

const daysAgo = (days: number, hours = 0) => `now() - interval '${days} days ${hours} hours'`;

/** Three hours either side of the cutoff is less than any of the zones is away from UTC. */
const DATES = [
  ...[daysAgo(100), daysAgo(100), daysAgo(70), daysAgo(40), daysAgo(EXPIRY_DAYS, 3), daysAgo(EXPIRY_DAYS, 3)],
  ...[daysAgo(EXPIRY_DAYS, -3), daysAgo(EXPIRY_DAYS, -3), daysAgo(1), daysAgo(1), daysAgo(1)],
];

/** The columns of each kind of key, and the key of the nth row. Many are alike once they are cut or rounded. */
const KEYS = {
  integer: { types: { id: "int" }, of: (n) => ({ id: n }) },
  "large integer": { types: { id: "bigint" }, of: (n) => ({ id: 2n ** 53n + BigInt(n) }) },
  composite: { types: { org: "int", id: "int" }, of: (n) => ({ org: n % 3, id: Math.floor(n / 3) }) },
  domain: { types: { id: "code" }, of: (n) => ({ id: `'A"${n}'` }) },
  "padded domain": { types: { id: "padded_code" }, of: (n) => ({ id: `'B ${n}'` }) },
};

const LAYOUTS = ["plain", "plain", "plain", "hash partitions", "range partitions", "inheritance"];

/** What happens to a row when the row that it refers to is deleted. The last three have no foreign key. */
const ON_DELETE = [
  ...[
    "cascade",
    "cascade",
    "cascade",
    "cascade",
    "restrict",
    "no action",
    "no action",
    "set null",
    "set null",
  ],
  ...["belongsTo", "trigger", "nothing", "nothing"],
];

export const hasForeignKey = ({ onDelete }) => !["belongsTo", "trigger", "nothing"].includes(onDelete);
export const restricts = ({ onDelete }) => ["restrict", "no action", "belongsTo"].includes(onDelete);
export const isPartitioned = ({ layout }) => layout.endsWith("partitions");
export const tableOf = (schema, name: string) => schema.tables.find((table) => table.name === name);

export function drawSchema(random) {
  const tables = NAMES.slice(0, 3 + random.below(4)).map((name, index) => drawTable(random, name, index));
  const links = [];
  const link = (child, parent) => links.push(drawLink(random, `l${links.length + 1}`, child, parent));
  for (const [index, table] of tables.entries()) {
    const [earlier, later] = [tables.slice(0, index), tables.slice(index + 1)];
    if (index > 0) link(table, random.pick(earlier));
    if (index > 0 && random.chance(0.4)) link(table, random.pick(earlier));
    if (random.chance(0.15)) link(table, table);
    if (later.length > 0 && random.chance(0.06)) link(table, random.pick(later));
  }
  const triggers = range(1, random.below(5)).map((n) => drawTrigger(random, `g${n}`, { tables, links }));
  return { zone: random.pick(ZONES), tables, links, triggers };
}

function drawTable(random, name: string, depth: number) {
  const layout = random.pick(LAYOUTS);
  const keyKind = random.pick(Object.keys(KEYS));
  const timeType = random.pick(["timestamptz", "timestamptz", "timestamp"]);
  const isDated = layout === "range partitions";
  const size = 10 + random.below(8) + 2 * depth;
  const rows = range(1, size).map((n) => {
    const isHeir = layout === "inheritance" && n > size - 5;
    // A primary key does not reach an inheritance child, so a row there can have the key of one in the parent.
    const isTwin = isHeir && random.chance(0.15);
    return {
      isHeir,
      values: {
        uid: n,
        ...KEYS[keyKind].of(isTwin ? size - n + 1 : n),
        at: !isDated && random.chance(0.05) ? "null" : random.pick(DATES),
        pinned: random.pick([true, "null", false, false, false, false, false, false]),
        held_until: random.chance(0.2) ? daysAgo(0, random.pick([-3, 3])) : "null",
        closed: random.chance(0.8),
        touchy: random.chance(0.12),
        note: `'${name} ${n}'`,
      },
    };
  });
  return {
    ...{ name, layout, keyKind, timeType, rows },
    key: { ...KEYS[keyKind].types, ...(isDated && { at: timeType }) },
    /** `DISABLE TRIGGER ALL`, left over from a bulk load, stops foreign keys from acting too. */
    hasTriggersOff: layout === "plain" && random.chance(0.08),
  };
}

/** Draws a link, and gives each of the child's rows its values. */
function drawLink(random, name: string, child, parent) {
  const goesUp = NAMES.indexOf(parent.name) < NAMES.indexOf(child.name);
  const onDelete = random.pick(goesUp ? ON_DELETE : ["cascade", "no action", "set null"]);
  const link = {
    ...{ name, onDelete, child: child.name, parent: parent.name },
    /** The parent's column for each of the child's. */
    join: Object.fromEntries(Object.keys(parent.key).map((column) => [`${name}_${column}`, column])),
    isNotNull: goesUp && onDelete !== "set null" && random.chance(0.4),
    isDeferred: hasForeignKey({ onDelete }) && random.chance(0.2),
    isNotValid: hasForeignKey({ onDelete }) && !isPartitioned(child) && random.chance(0.2),
  };
  // Half of the parents have no such child, so that a restricting key does not block them all.
  const parents = parent.rows.filter(({ isHeir }, index) => !isHeir && (index === 0 || random.chance(0.5)));
  const missing = { ...KEYS[parent.keyKind].of(99), at: daysAgo(1) };
  for (const { values } of child.rows) {
    const isNull = !link.isNotNull && random.chance(goesUp ? 0.3 : 0.7);
    const target = link.isNotValid && random.chance(0.15) ? missing : random.pick(parents).values;
    for (const [ours, theirs] of Object.entries(link.join)) values[ours] = isNull ? "null" : target[theirs];
  }
  return link;
}

export function drawTrigger(random, name: string, { tables, links }) {
  const kind = random.pick(Object.keys(TRIGGERS));
  const link = TRIGGERS[kind].needsLink ? random.pick(links) : undefined;
  const table = link?.child ?? random.pick(tables).name;
  return { name, kind, table, link: link?.name, isDisabled: random.chance(0.15) };
}
