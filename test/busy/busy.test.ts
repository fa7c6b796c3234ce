// BUSY_SEEDS=300 runs that many seeds, and BUSY_FIRST_SEED=17 starts at that one. A seed fixes the policy and the
// first rows. Which write meets which batch depends on the machine, so a failure may take a few tries to repeat.
import { stringify } from "yaml";
import { startAws } from "../../local/aws.ts";
import { observe, startApplication } from "./application.ts";
import { dueItems, faultsAfterRestore, faultsAfterRun, faultsAtRest } from "./oracle.ts";
import { observeRuns, play, runPolicy } from "./scenario.ts";
import { choiceOf, SHORT_RUN, seeded, shapeOf, variantsOf } from "./shapes.ts";

const FIRST_SEED = Number(process.env.BUSY_FIRST_SEED ?? 0);
const SEEDS = Number(process.env.BUSY_SEEDS ?? SHORT_RUN / 4);

const range = (first: number, length: number) => Array.from({ length }, (_, index) => first + index);

let aws;

beforeAll(async () => {
  aws = await startAws();
  Object.assign(process.env, aws.env);
});

afterAll(() => aws.stop());

function describeFaults(faults) {
  const line = ([fault, cases]) => `  ${fault} (${cases.length}): ${JSON.stringify(cases.slice(0, 8))}`;
  return Object.entries(faults).map(line).join("\n");
}

test.each(range(FIRST_SEED, SEEDS).map((seed) => [seed, variantsOf(choiceOf(seed)).join(", ")]))(
  "seed %i: %s",
  async (seed) => {
    const shape = shapeOf(choiceOf(seed));
    try {
      for await (const [step, faults] of play(await startApplication(shape, seeded(`rows ${seed}`), aws))) {
        if (Object.keys(faults).length > 0) throw new Error(`After ${step}:\n${describeFaults(faults)}`);
      }
    } catch (cause) {
      const again = `BUSY_FIRST_SEED=${seed} BUSY_SEEDS=1 repeats this policy:`;
      throw new Error(
        `${cause.message}\n\n${again}\n${stringify({ ...shape.policy, tables: shape.tables })}`,
        { cause },
      );
    }
  },
);

describe("the oracle", () => {
  const shape = shapeOf({
    order: ["copy columns", "objects by key", "archive", "delete"],
    keep: ["pinned"],
    ...{ pace: "unpaced", undo: "undo", search: "pages", table: "keyed", upkeep: "vacuum" },
  });
  let ledger;
  let before;
  let due;
  let after;

  beforeAll(async () => {
    const app = await startApplication(shape, seeded("oracle"), aws);
    ledger = app.ledger;
    before = await observe(app);
    due = dueItems(shape, ledger, before);
    after = await observeRuns(app, [await runPolicy(app)]);
  });

  const withRun = (change) => ({ runs: [{ ...after.runs[0], ...change }] });
  const DAMAGE = {
    "the run failed": () => withRun({ status: "failed" }),
    "the run says done, and left expired rows": () => ({ rows: [...after.rows, due[0]] }),
    "a row that never expired is changed or gone": () => ({
      rows: after.rows.filter(({ pinned }) => !pinned),
    }),
    "a row is neither as it was nor as the actions leave it": () => ({
      rows: after.rows.map((row) => ({ ...row, notes: [] })),
    }),
    "a row is there twice, or was never written": () => ({ rows: [...after.rows, { ...after.rows[0] }] }),
    "a row went without its copy": () => ({ copies: after.copies.slice(1) }),
    "a row is copied twice": () => ({ copies: [...after.copies, { ...after.copies[0] }] }),
    "an untouched row is copied": () => ({ copies: [...after.copies, after.rows[0]] }),
    "a copy differs from its row": () => ({ copies: after.copies.map((copy) => ({ ...copy, title: "" })) }),
    "a row went, and is not in the archive as it was": () => ({ archived: after.archived.slice(1) }),
    "a row is in the archive twice, or never went": () => ({
      archived: [...after.archived, after.archived[0]],
    }),
    "a surviving row names a resource that is gone": () => ({
      resources: after.resources.filter((name) => !name.includes("shared")),
    }),
    "a row that can be restored names a resource that is gone": () => ({ resources: [] }),
    "a resource is orphaned": () => ({ resources: [...before.resources, "object stray"] }),
    "the log's total is not exact": () => withRun({ logged: due.length + 1 }),
    "stats disagrees with the log": () => ({ statsRows: 0 }),
    "a result disagrees with the log": () => withRun({ rows: 0 }),
  };

  test("finds nothing wrong with a sound run", () => {
    expect(due.length).toBeGreaterThan(50);
    expect(faultsAfterRun(shape, ledger, after, due)).toEqual({});
    expect(faultsAtRest(shape, ledger, after)).toEqual({});
    expect(faultsAfterRestore(ledger, before, [])).toEqual({});
  });

  test.each(Object.keys(DAMAGE))("notices when %s", (fault) => {
    expect(Object.keys(faultsAfterRun(shape, ledger, { ...after, ...DAMAGE[fault]() }, due))).toContain(
      fault,
    );
  });

  test("notices a lost protection", () => {
    const protections = new Map([[due[0].id, due[0]]]);

    expect(faultsAfterRun(shape, { ...ledger, protections }, after, due)).toEqual({
      "an acknowledged protection is lost": [due[0].id],
    });
  });

  test("notices a lost note that was kept, and one that went after its item was protected", () => {
    const item = after.rows.find(({ notes }) => notes.length > 0);
    const seen = { ...after, rows: after.rows.map((row) => (row === item ? { ...row, notes: [] } : row)) };
    const gradual = { ...shape, isGradual: true };
    const faultsWith = (protectedAs) =>
      faultsAfterRun(gradual, { ...ledger, protections: new Map([[item.id, protectedAs]]) }, seen, due);
    const flagged = { ...item, notes: item.notes.map((note) => ({ ...note, flagged: true })) };

    for (const each of [item, flagged])
      expect(faultsWith(each)["a protected note is lost"]).toEqual(item.notes.map(({ id }) => id));
  });

  test("wants in the archive, once, what a surviving item has lost", () => {
    const item = after.rows.find(({ notes }) => notes.length === 1 && notes[0].replies.length === 0);
    const rows = after.rows.map((row) => (row === item ? { ...row, notes: [] } : row));
    const note = `note ${item.notes[0].id}`;
    const faultsWith = (...more) =>
      Object.keys(
        faultsAfterRun(shape, ledger, { ...after, rows, archived: [...after.archived, ...more] }, due),
      ).filter((fault) => fault.includes("archive"));

    expect(faultsWith()).toEqual(["a row went, and is not in the archive as it was"]);
    expect(faultsWith(note)).toEqual([]);
    expect(faultsWith(note, note)).toEqual(["a row is in the archive twice, or never went"]);
  });

  test("notices a run and a restore that did nothing", () => {
    expect(Object.keys(faultsAtRest(shape, ledger, { ...after, ...before }))).toEqual([
      "an expired row is left",
    ]);
    expect(Object.keys(faultsAfterRestore(ledger, after, []))).toEqual([
      "a row is not back as it was",
      "a copy is not withdrawn",
    ]);
  });
});
