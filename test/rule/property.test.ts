import fc from "fast-check";
import { setup } from "../support/engine.ts";

/* Rows that are chosen, dated and kept by related rows, against a model in memory. A date of N is N and a half days ago. */

const CASES = Number(process.env.PROPERTY_CASES ?? 40);
const SEED = Number(process.env.PROPERTY_SEED ?? 20_261_231);

const days = fc.option(fc.nat(9), { freq: 5 });
const some = (each) => fc.array(each, { maxLength: 2 });
const account = fc.record({
  days,
  limit: fc.constantFrom(null, 0, 2, 6),
  users: some(fc.record({ confirmed: fc.boolean(), logins: some(days) })),
  isListed: fc.constantFrom(false, false, true),
  isHeld: fc.constantFrom(false, false, false, true),
});
const scenario = fc.record({
  accounts: fc.array(account, { maxLength: 12, size: "max" }),
  chosen: fc.boolean(),
  dated: fc.constantFrom("own", "logins", "logins, or else own"),
  period: fc.constantFrom("fixed", "lookup"),
  keep: fc.constantFrom("nothing", "referenced", "array", "family"),
  action: fc.constantFrom("delete", "rollup", "set"),
  batchSize: fc.constantFrom(undefined, 2),
});

const ago = (count) => (count === null ? "null" : `now() - interval '${count} days 12 hours'`);

const schemaOf = ({ accounts }) => `
  drop schema public cascade; create schema public;
  create table firms (id int primary key, on_hold bool);
  create table accounts (id int primary key, at timestamptz, days int, firm int references firms, note text default 'secret');
  create table users (id int primary key, account int references accounts on delete cascade, confirmed bool);
  create table logins (who int references users on delete cascade, at timestamptz);
  create table listings (listed int references accounts on delete set null, all_of int[]);
  create table totals (odd int primary key, n int, ids int);
  ${accounts
    .map(
      (each, id) => `
    insert into firms values (${id}, ${each.isHeld});
    insert into accounts values (${id}, ${ago(each.days)}, ${each.limit}, ${id});
    ${each.isListed ? `insert into listings values (${id}, '{-1, ${id}}');` : ""}
    ${each.users
      .map(
        ({ confirmed, logins }, n) => `insert into users values (${10 * id + n}, ${id}, ${confirmed});
      ${logins.map((login) => `insert into logins values (${10 * id + n}, ${ago(login)});`).join("")}`,
      )
      .join("")}`,
    )
    .join("")}`;

const LAST_LOGIN = { related: "logins", through: "users", column: "at" };
const LOOKUP = { query: "select accounts.days", unit: "days", forever: [0], default: "forever" };

const policyOf = ({ chosen, dated, period, keep, action, batchSize }) => ({
  table: "accounts",
  ...(chosen && { where: { related: "users", where: "not confirmed" } }),
  age: { own: "at", logins: LAST_LOGIN, "logins, or else own": [LAST_LOGIN, "at"] }[dated],
  ...(period === "lookup" && { groupBy: "days" }),
  expire: { after: period === "lookup" ? LOOKUP : "4 days" },
  keep:
    {
      referenced: [{ referenced: { except: ["users"] } }],
      array: [{ related: "listings", join: { all_of: "id" } }],
    }[keep] ?? [],
  ...(batchSize && { pace: { batchSize } }),
  actions: {
    delete: ["delete"],
    rollup: [{ rollup: { into: "totals", by: { odd: "id % 2" }, count: "n", sum: { ids: "id" } } }, "delete"],
    set: [{ set: { note: { sql: "'gone ' || id" } } }],
  }[action],
});

function model({ accounts, chosen, dated, period, keep }) {
  return accounts.flatMap((each, id) => {
    const logins = each.users.flatMap((user) => user.logins).filter((login) => login !== null);
    const last = logins.length > 0 ? Math.min(...logins) : null;
    const age = { own: each.days, logins: last, "logins, or else own": last ?? each.days }[dated];
    const after = period === "lookup" ? each.limit || Infinity : 4;
    const isKept = keep === "family" ? each.isHeld : keep !== "nothing" && each.isListed;
    return age !== null &&
      age >= after &&
      !isKept &&
      (!chosen || each.users.some(({ confirmed }) => !confirmed))
      ? id
      : [];
  });
}

test(
  "just the model's rows are acted on, as planned and once only",
  async () => {
    const file = {};
    const db = await setup("", file);
    await fc.assert(
      fc.asyncProperty(scenario, async (drawn) => {
        await db.sql.unsafe(schemaOf(drawn));
        file.tables =
          drawn.keep === "family" ? { firms: { keep: [{ where: "on_hold", family: true }] } } : {};
        const [policy, acted] = [policyOf(drawn), model(drawn)];

        const expected = { status: "done", errors: [], rows: acted.length };
        expect([await db.plan(policy), await db.run(policy), await db.run(policy)]).toMatchObject([
          expected,
          expected,
          { ...expected, rows: 0 },
        ]);
        expect(await db.column("select id from accounts where note = 'secret' order by id")).toEqual(
          [...drawn.accounts.keys()].filter((id) => !acted.includes(id)),
        );
        const counted = drawn.action === "rollup" ? acted : [];
        expect(
          await db.column("select coalesce(sum(n), 0) || ' ' || coalesce(sum(ids), 0) from totals"),
        ).toEqual([`${counted.length} ${counted.reduce((a, b) => a + b, 0)}`]);
      }),
      { seed: SEED, numRuns: CASES, endOnFailure: true },
    );
  },
  CASES * 5_000,
);
