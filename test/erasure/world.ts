import { createHash } from "node:crypto";

/*
 * A generated application: `users`, and a tree of tables below it. Every row belongs to one user, and says so in its
 * `secret`, as do the object and the face that it may name. The policy's decisions are drawn with the schema.
 */

export const USERS = [1, 2, 3, 4];
export const secretOf = (user) => `secret-of-${user}-`;
export const faceOf = (secret) =>
  createHash("md5")
    .update(secret)
    .digest("hex")
    .replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");

export function generate(random) {
  const pick = (items) => items[random.below(items.length)];
  const deletesUser = random.chance(0.5);
  const tables = [];
  for (let index = 0, count = 4 + random.below(4); index < count; index++) {
    const parent = pick([undefined, ...tables.filter(({ fate }) => fate === "deleted")]);
    const fate =
      parent || index === 0 ? "deleted" : pick(["deleted", "overwritten", "retained", "mentioned"]);
    const outlivesUser = deletesUser && ["overwritten", "retained"].includes(fate);
    const links = outlivesUser
      ? ["lookalike"]
      : ["restrict", "cascade", "belongsTo", ...(parent ? [] : ["lookalike"])];
    tables.push({
      name: `t${index}`,
      parent: parent?.name ?? "users",
      column: parent ? "parent" : "user_id",
      fate,
      link: pick(links),
      isPartitioned: random.chance(0.25),
      hasResources: fate === "deleted" && random.chance(0.4),
    });
  }

  const rows = { users: USERS.map((id) => ({ id, owner: id })) };
  const statements = [
    "create table users (id int primary key, secret text, expired boolean, erased_at timestamptz)",
    ...USERS.map((id) => `insert into users values (${id}, '${secretOf(id)}', ${random.chance(0.5)})`),
  ];
  const resources = [];
  for (const { name, parent, column, link, isPartitioned, hasResources } of tables) {
    const key = ["restrict", "cascade"].includes(link) ? `references ${parent} on delete ${link}` : "";
    statements.push(
      `create table ${name} (id int primary key, ${column} ${link === "belongsTo" ? pick(["text", "bigint"]) : "int"} ${key},
        secret text, expired boolean, object text, face text) ${isPartitioned ? "partition by hash (id)" : ""}`,
      ...(isPartitioned ? [0, 1] : []).map(
        (part) =>
          `create table ${name}_${part} partition of ${name} for values with (modulus 2, remainder ${part})`,
      ),
    );
    rows[name] = [];
    for (const above of rows[parent].flatMap((row) => Array(1 + random.below(2)).fill(row))) {
      const row = { id: 100 + rows[name].length, owner: above.owner };
      const secret = `${secretOf(row.owner)}${name}-${row.id}`;
      const named = hasResources ? `'${secret}', '${faceOf(secret)}'` : "null, null";
      statements.push(
        `insert into ${name} values (${row.id}, ${above.id}, '${secret}', ${random.chance(0.5)}, ${named})`,
      );
      rows[name].push(row);
      if (hasResources) resources.push(secret);
    }
  }

  const related = ({ name, link }) => ({
    related: name,
    ...(link === "lookalike" && { join: { user_id: "id" } }),
  });
  const deletion = () => ({ delete: { with: "all", gradually: random.chance(0.3) } });
  const actionOf = {
    mentioned: () => ({ set: { user_id: null, secret: null } }),
    overwritten: () => ({ set: { secret: "gone" } }),
    retained: () => ({ retain: "The law" }),
    deleted: deletion,
  };
  const direct = tables.filter(({ parent }) => parent === "users");
  const erase = {
    table: "users",
    onRequest: true,
    ...(random.chance(0.4) && { pace: { batchSize: 2 } }),
    actions: [
      ...Object.keys(actionOf).flatMap((fate) =>
        direct
          .filter((table) => table.fate === fate)
          .map((table) => ({ ...actionOf[fate](), ...related(table) })),
      ),
      deletesUser ? "delete" : { set: { secret: null, erased_at: "now()" } },
    ],
  };

  // Resources would go for good with other people's rows, so the other policies delete only where there are none.
  const hasResourcesBelow = (name) =>
    tables.some(
      (table) =>
        (table.name === name && table.hasResources) ||
        (table.parent === name && hasResourcesBelow(table.name)),
    );
  const others = ["users", ...tables.map(({ name }) => name)].map((table) => {
    const deletes = !hasResourcesBelow(table) && random.chance(0.7);
    const actions = [deletes ? { delete: { with: "all" } } : { set: { secret: null } }];
    return [`expire-${table}`, { table, where: "expired", undo: "1 day", guard: false, actions }];
  });

  const facts = tables.map(({ name, parent, column, link, hasResources }) => [
    name,
    {
      ...(link === "belongsTo" && { belongsTo: { table: parent, join: { [column]: "id" } } }),
      ...(hasResources && {
        resources: [
          { deleteObjects: { bucket: "files", key: "object", versions: "all" } },
          { deleteFaces: { collection: "faces", face: "face" } },
        ],
      }),
    },
  ]);
  return {
    schema: statements.join(";\n"),
    tables,
    rows,
    resources,
    config: {
      rekognition: { callsPerSecond: 1000 },
      tables: Object.fromEntries(facts),
      policies: { erase, ...Object.fromEntries(others.filter(() => random.chance(0.6))) },
    },
  };
}
