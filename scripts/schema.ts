import { writeFileSync } from "node:fs";
import { jsonSchema } from "../lib/policy/schema/json-schema.ts";

writeFileSync(
  new URL("../retention.schema.json", import.meta.url),
  `${JSON.stringify(jsonSchema(), null, 2)}\n`,
);
