import * as z from "zod";
import type { FileSchema } from "./file.ts";
import { IGNORED_KEYS } from "./file.ts";

/** The shape of a policy file, for editors. The parser refuses more than a JSON Schema can say. */
export function jsonSchemaOf(fileSchema: FileSchema): object {
  const { $schema, ...shape } = z.toJSONSchema(fileSchema, { io: "input", target: "draft-7" });
  return {
    $schema,
    title: "pg-retention policy file",
    patternProperties: { [IGNORED_KEYS.source]: {} },
    ...shape,
  };
}
