import { run } from "pg-retention";

const result = await run({ config: "retention.yaml", database: process.env.DATABASE_URL });
const rows: number | undefined = result.policies[0]?.rows;
console.log(JSON.stringify({ ok: result.ok, rows }));

// @ts-expect-error Without the package's types, this would compile.
export const misuse = () => run({ config: 42 });
