import { readFileSync } from "node:fs";
import { expect, test } from "@jest/globals";
import { Ajv } from "ajv";
import { parse } from "yaml";
import { fileSchema } from "../../lib/actions/index.ts";
import { jsonSchemaOf } from "../../lib/policy/schema/json-schema.ts";
import { fileWith } from "./support.ts";

const shipped = JSON.parse(readFileSync("retention.schema.json", "utf8"));
const accepts = new Ajv({ allowUnionTypes: true, allowMatchingProperties: true }).compile(shipped);

test("retention.schema.json is current (npm run schema writes it)", () => {
  expect(shipped).toEqual(jsonSchemaOf(fileSchema));
});

test.each(["photo-events", "team-reader", "synced-reader"])("it accepts %s", (example) => {
  accepts(parse(readFileSync(`examples/${example}/retention.yaml`, "utf8"), { merge: true }));

  expect(accepts.errors).toBeNull();
});

test.each([
  "wher: x\nactions: delete",
  "where: x",
  "actions: [remove]",
  "guard: { per: row }\nactions: delete",
])("it rejects %j", (body) => {
  expect(accepts(parse(fileWith(body)))).toBe(false);
});
