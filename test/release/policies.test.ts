import { readdirSync, readFileSync } from "node:fs";
import { Ajv } from "ajv";
import { parse } from "yaml";

import { pause, plan, run } from "../../lib/index.ts";
import { createDatabase } from "../support/database.ts";
import { expectAsReleased, FIXTURES, fixture } from "./answers.ts";

const files = readdirSync(`${FIXTURES}/policies`).map((name) => name.replace(".yaml", ""));
const SCHEMAS = {
  "example-photo-events": "photo-events",
  "example-team-reader": "team-reader",
  "example-synced-reader": "synced-reader",
};
const fitsJsonSchema = new Ajv({ allowUnionTypes: true, allowMatchingProperties: true }).compile(
  JSON.parse(readFileSync("retention.schema.json", "utf8")),
);
const databases = {};
let paused;

beforeAll(async () => {
  for (const name of ["docs", ...Object.values(SCHEMAS)])
    databases[name] = await createDatabase(fixture(`schemas/${name}.sql`));
  paused = await createDatabase();
  await pause({ database: paused.url, config: `${FIXTURES}/retention.yaml` });
});

/**
 * A run stores a digest of all that each policy means, even when it is paused. With another digest, an upgrade
 * would replace the policy's queued jobs, and hold again what an operator approves.
 */
async function fingerprints(config) {
  const { runId } = await run({ database: paused.url, config });
  const rows =
    await paused.sql`select policy, fingerprint from retention.run_policies where run_id = ${runId}`;
  return Object.fromEntries(rows.map(({ policy, fingerprint }) => [policy, fingerprint]));
}

test.each(files)("%s means what it meant", async (name) => {
  const config = `${FIXTURES}/policies/${name}.yaml`;

  const { policies } = await plan({ database: databases[SCHEMAS[name] ?? "docs"].url, config });

  expect(policies.flatMap(({ errors }) => errors)).toEqual([]);
  expectAsReleased(`policy-${name}`, {
    plans: policies.map(({ name, status, rows, blocked, detail }) => {
      const { kept, reached, resources, guardLimit } = detail ?? {};
      return { name, status, rows, blocked, kept, reached, resources, guardLimit };
    }),
    fingerprints: await fingerprints(config),
  });
  expect(fitsJsonSchema(parse(fixture(`policies/${name}.yaml`), { merge: true }))).toBe(true);
});
