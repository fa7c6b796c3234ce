import { writeFileSync } from "node:fs";
import { fileSchema } from "../lib/actions/index.ts";
import { jsonSchemaOf } from "../lib/policy/schema/json-schema.ts";

writeFileSync(
  new URL("../retention.schema.json", import.meta.url),
  `${JSON.stringify(jsonSchemaOf(fileSchema), null, 2)}\n`,
);
