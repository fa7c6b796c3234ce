import { createServer } from "node:http";
import postgres from "postgres";
import { tsImport } from "tsx/esm/api";

const load = (name) => tsImport(`../../local/${name}.ts`, import.meta.url);

/** Copying a database that has the `retention` schema is quicker than making that in each test. */
async function createMigratedTemplate(url) {
  const { migrate } = await tsImport("../../lib/index.ts", import.meta.url);
  const admin = postgres(url, { max: 1 });
  await admin`create database migrated`.finally(() => admin.end());
  await migrate({ database: new URL("migrated", url).href });
}

/** One cluster and one scratch folder for the whole run. Both go when jest does. */
export default async function setUp() {
  const [{ startPostgres }, { goOffline }, { listen }, { createScratch }, { throughPooler }] =
    await Promise.all(["postgres", "offline", "listen", "scratch", "pooler"].map(load));
  const nowhere = createServer((_request, response) => {
    response
      .writeHead(400)
      .end('{"__type":"NoStandIn","message":"This test called AWS without startAws()."}');
  }).unref();
  goOffline(`http://127.0.0.1:${await listen(nowhere)}`);

  const cluster = await startPostgres({ settings: { max_connections: 200 } });
  const scratch = createScratch();
  process.env.TEST_CLUSTER_URL = cluster.url;
  const pooler = await throughPooler(cluster.url);
  process.env.TEST_POOLED_URL = pooler.url;
  await createMigratedTemplate(cluster.url);
  process.env.TEST_SCRATCH = scratch.path;
  globalThis.tearDown = () => Promise.all([pooler.stop(), cluster.stop(), scratch.remove()]);
}
