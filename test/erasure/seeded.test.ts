import { afterAll, beforeAll, expect, test } from "@jest/globals";
import { parsePolicyObject } from "../../lib/actions/index.ts";
import { erase as eraseWith } from "../../lib/commands/erase.ts";
import { RetentionError } from "../../lib/core/errors.ts";
import { newMemory } from "../../lib/engine/engine.ts";
import { erase, receipts, restore, run } from "../../lib/index.ts";
import { databaseOn } from "../../lib/postgres/client/database.ts";
import { inProcess } from "../../lib/run/worker/in-process.ts";
import { AwsError } from "../../local/aws/service.ts";
import { startAws } from "../../local/aws.ts";
import { seeded } from "../faults/faults.ts";
import { range, setup } from "../support/engine.ts";
import { faceOf, generate, secretOf, USERS } from "./world.ts";

/* ERASURE_SEEDS=1-200 tries more. */
const [FIRST, LAST = FIRST] = (process.env.ERASURE_SEEDS ?? "1-5").split("-").map(Number);
let aws;

beforeAll(async () => {
  aws = await startAws();
  Object.assign(process.env, aws.env);
});

afterAll(() => aws.stop());

/** Every row of the database as text, ours included, each after its table's name. */
async function dump({ column }) {
  const tables = await column(`select oid::regclass::text from pg_class
    where relkind = 'r' and relnamespace::regnamespace::text !~ '^(pg_|information_schema)'`);
  return column(
    tables.map((table) => `select '${table} ' || t::text from only ${table} t`).join(" union all "),
  );
}

/** Of a line of the dump. A partition's name is its table's and a number. */
const isRowOf = (table, line) => new RegExp(`^${table}[ _]`).test(line);

/** An erasure whose process dies at one of its transactions, before that commits or just after. */
async function eraseUntilCrash({ database, config }, key, random) {
  const real = databaseOn(database);
  let left = 3 + random.below(40);
  const transaction = async (work, options) => {
    if (--left === 0 && random.chance(0.5)) await real.transaction(work, options);
    if (left <= 0) throw new RetentionError("permanent", "crashed");
    return real.transaction(work, options);
  };
  const engine = {
    database: { transaction },
    file: parsePolicyObject(config),
    memory: newMemory(),
    observe() {},
  };
  await eraseWith(inProcess(engine, {}), { keys: [String(key)] }).catch((error) =>
    expect(error.message).toBe("crashed"),
  );
}

test.each(range(FIRST, LAST))(
  "seed %i: nothing is left of the person but what is retained, and everybody else is whole",
  async (seed) => {
    const random = seeded(`erasure ${seed}`);
    const { schema, tables, rows, resources, config } = generate(random);
    const db = await setup(schema);
    const options = { database: db.sql, config };
    const bucket = aws.s3.createBucket("files", { versioned: true });
    bucket.put(...resources, ...resources);
    aws.rekognition.createCollection("faces", resources.map(faceOf));

    const person = USERS[random.below(USERS.length)];
    const theirs = resources.filter((secret) => secret.includes(secretOf(person)));
    const isMarked = (line) =>
      line.includes(secretOf(person)) || theirs.some((secret) => line.includes(faceOf(secret)));
    const ofOthers = async () => {
      const queries = Object.entries(rows).map(([table, all]) => {
        const ids = all.filter(({ owner }) => owner !== person).map(({ id }) => id);
        return `select '${table} ' || t::text from ${table} t where id in (${ids})`;
      });
      return db.column(`${queries.join(" union all ")} order by 1`);
    };
    const [before, everything] = [await ofOthers(), await dump(db)];
    const retained = tables.filter(({ fate }) => fate === "retained").map(({ name }) => name);
    const isRetained = (line) =>
      retained.some((name) => isRowOf(name, line) || line.includes(`${secretOf(person)}${name}-`));

    const policies = Object.keys(config.policies).slice(1);
    const early = policies.filter(() => random.chance(0.5));
    const runs = [await run({ ...options, policies: early })];
    const heal = aws.intercept(async (_call, perform) => {
      if (random.chance(0.6)) return perform();
      if (random.chance(0.5)) await perform();
      throw new AwsError("AccessDeniedException");
    });
    const beside = run({ ...options, policies: policies.filter((name) => !early.includes(name)) });
    await Promise.all([
      eraseUntilCrash(options, person, random),
      eraseUntilCrash(options, person, random),
    ]).finally(heal);

    // A receipt that says complete must be true there and then, whatever else is going on.
    const [first] = (await erase({ ...options, keys: [person] })).receipts;
    const leftNow = (await dump(db)).filter((line) => isMarked(line) && !isRetained(line));
    if (first.status === "complete") expect(leftNow).toEqual([]);

    runs.push(await beside, await run({ ...options, policies: ["erase"] }));
    expect(runs.flatMap((each) => each.policies.flatMap(({ errors }) => errors))).toEqual([]);
    const all = (await receipts(options)).receipts;
    expect(all.filter(({ status }) => status !== "complete")).toEqual([]);
    expect(JSON.stringify(all)).not.toContain("secret-of");
    expect((await dump(db)).filter((line) => isMarked(line) && !isRetained(line))).toEqual([]);

    for (const runId of await db.column(
      "select run_id from retention.undo_changes group by 1 order by max(id) desc",
    ))
      await restore({ ...options, runId }).catch((error) =>
        expect(error.message).toContain("no undo records"),
      );
    const marked = (await dump(db)).filter(isMarked);
    const restored = marked.filter((line) => !line.startsWith("retention."));
    // A retained row whose foreign key needs the erased row cannot come back, and stays in its undo record.
    const isGone = (await db.count(`users where id = ${person}`)) === 0;
    const keyed = tables.filter(({ link }) => ["restrict", "cascade"].includes(link));
    const isStranded = (line) => isGone && keyed.some(({ name }) => isRowOf(name, line));
    const kept = everything.filter((line) => isMarked(line) && isRetained(line));
    expect(restored.sort()).toEqual(kept.filter((line) => !isStranded(line)).sort());
    for (const line of kept.filter(isStranded))
      expect(marked.join()).toContain(line.match(/secret-of[^,]+/)[0]);
    expect(await ofOthers()).toEqual(before);

    const others = resources.filter((secret) => !theirs.includes(secret));
    expect(
      bucket
        .versions()
        .map(({ key }) => key)
        .sort(),
    ).toEqual([...others, ...others].sort());
    expect([...aws.rekognition.collections.get("faces")].sort()).toEqual(others.map(faceOf).sort());
  },
  60_000,
);
