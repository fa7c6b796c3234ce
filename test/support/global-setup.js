import { createServer } from "node:http";
import { tsImport } from "tsx/esm/api";

const load = (name) => tsImport(`../../local/${name}.ts`, import.meta.url);

/** One cluster and one scratch folder for the whole run. Both go when jest does. */
export default async function setUp() {
  const [{ startPostgres }, { goOffline }, { listen }, { createScratch }] = await Promise.all(
    ["postgres", "offline", "listen", "scratch"].map(load),
  );
  const nowhere = createServer((_request, response) => {
    response
      .writeHead(400)
      .end('{"__type":"NoStandIn","message":"This test called AWS without startAws()."}');
  }).unref();
  goOffline(`http://127.0.0.1:${await listen(nowhere)}`);

  const cluster = await startPostgres({ settings: { max_connections: 200 } });
  const scratch = createScratch();
  process.env.TEST_CLUSTER_URL = cluster.url;
  process.env.TEST_SCRATCH = scratch.path;
  globalThis.tearDown = () => Promise.all([cluster.stop(), scratch.remove()]);
}
