import { run } from "pg-retention";

const [bucket = ""] = process.argv.slice(2);
await run({
  database: process.env.DATABASE_URL,
  config: {
    policies: {
      uploads: {
        table: "uploads",
        expire: { at: "expires_at" },
        actions: [{ deleteObjects: { bucket, key: "key" } }, "delete"],
      },
    },
  },
});
