import { readdirSync, readFileSync } from "node:fs";
import { beforeAll, expect, test } from "@jest/globals";
import { Ajv } from "ajv";
import { parse } from "yaml";
import { loadPolicyFile } from "../../lib/actions/index.ts";
import { plan } from "../../lib/index.ts";
import { formerFingerprintOf } from "../../lib/policy/fingerprint.ts";
import { createDatabase } from "../support/database.ts";
import { expectAsReleased, FIXTURES, fixture } from "./answers.ts";

const files = readdirSync(`${FIXTURES}/policies`).map((name) => name.replace(".yaml", ""));
const SCHEMAS = {
  "example-photo-events": "photo-events",
  "example-team-reader": "team-reader",
  "example-synced-reader": "synced-reader",
};
/** The steps that CHANGELOG.md asks for. */
const UPGRADES = {
  "example-synced-reader": (policies) =>
    Object.assign(policies["unlisted-feeds"], { overrides: ["read-articles"] }),
};

const fitsJsonSchema = new Ajv({ allowUnionTypes: true, allowMatchingProperties: true }).compile(
  JSON.parse(readFileSync("retention.schema.json", "utf8")),
);
const databases = {};

beforeAll(async () => {
  for (const name of ["docs", ...Object.values(SCHEMAS)])
    databases[name] = await createDatabase(fixture(`schemas/${name}.sql`));
});

/**
 * Format 1 stored a digest of all that each policy means. With another digest, an upgrade would replace the
 * policy's queued jobs, and hold again what an operator approves.
 */
const fingerprints = (config) =>
  Object.fromEntries(
    loadPolicyFile(config).policies.map((policy) => [policy.name, formerFingerprintOf(policy)]),
  );

test.each(files)("%s means what it meant", async (name) => {
  const config = `${FIXTURES}/policies/${name}.yaml`;

  const upgraded = parse(fixture(`policies/${name}.yaml`), { merge: true });
  UPGRADES[name]?.(upgraded.policies);
  const { policies } = await plan({ database: databases[SCHEMAS[name] ?? "docs"].url, config: upgraded });

  expect(policies.flatMap(({ errors }) => errors)).toEqual([]);
  expectAsReleased(`policy-${name}`, {
    plans: policies.map(({ name, status, rows, blocked, detail }) => {
      const { kept, reached, resources, guardLimit } = detail ?? {};
      return { name, status, rows, blocked, kept, reached, resources, guardLimit };
    }),
    fingerprints: fingerprints(config),
  });
  expect(fitsJsonSchema(parse(fixture(`policies/${name}.yaml`), { merge: true }))).toBe(true);
});
