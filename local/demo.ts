import postgres from "postgres";
import { bundleLambdas } from "../scripts/bundles.ts";
import { startAws } from "./aws.ts";
import { photoEvents } from "./demo/photo-events.ts";
import { syncedReader, teamReader } from "./demo/readers.ts";
import { heading, type Story, say } from "./demo/story.ts";
import { examplePath, exampleSql } from "./example.ts";
import { goOffline } from "./offline.ts";
import { type LocalPostgres, startPostgres } from "./postgres.ts";
import { createScratch } from "./scratch.ts";
import { synthesise } from "./stack/synthesise.ts";
import { deploy } from "./stack.ts";

const STORIES: Record<string, Story> = {
  "photo-events": photoEvents,
  "team-reader": teamReader,
  "synced-reader": syncedReader,
};

/** Deploys an example beside its own database, and tells its story. */
async function show(example: string, story: Story, server: LocalPostgres, folder: string): Promise<void> {
  const admin = postgres(server.url);
  await admin`create database ${admin(example)}`.finally(() => admin.end());
  const url = new URL(example, server.url).href;
  const sql = postgres(url, { max: 1 });
  await sql.unsafe(exampleSql(example, "schema.sql", "data.sql"));

  const aws = await startAws();
  goOffline(aws.endpoint);
  const assembly = synthesise(folder, { policies: examplePath(example, "retention.yaml") });
  const stack = await deploy(assembly, { aws, database: url });

  heading(`examples/${example}`);
  await story({ sql, aws, stack });
  await Promise.all([stack.stop(), sql.end(), aws.stop()]);
}

say("Starting PostgreSQL and stand-ins for AWS, and deploying the CDK stack's Lambda functions onto them.");
say("Nothing leaves this machine. Waits between retries are skipped.");

// On an error or Ctrl-C, the server and the folder go with this process.
const [server] = await Promise.all([startPostgres(), bundleLambdas()]).catch((error: Error) => {
  console.error(error.message);
  process.exit(1);
});
const scratch = createScratch();
for (const [example, story] of Object.entries(STORIES)) await show(example, story, server, scratch.path);
await Promise.all([server.stop(), scratch.remove()]);

console.log(`\nDone in ${Math.round(process.uptime())} s. Everything is stopped and removed.`);
