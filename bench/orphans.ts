import { ListObjectsV2Command, S3Client } from "@aws-sdk/client-s3";
import { type Bench, compared, printTable, runCli, seconds, withTemplate } from "./harness.ts";

/* ORPHAN_OBJECTS=100000,1000000 gives the sizes. One object in a hundred has no row. */
const SIZES = (process.env.ORPHAN_OBJECTS ?? "100000,1000000").split(",").map(Number);

const CONFIG = {
  tables: { files: { resources: [{ deleteObjects: { bucket: "bench", key: "key" } }] } },
  policies: {
    bench: { orphans: { bucket: "bench", prefix: "up/" }, expire: { after: "7 days" }, actions: ["delete"] },
  },
};

async function listAll(): Promise<void> {
  const client = new S3Client({ forcePathStyle: true });
  let ContinuationToken: string | undefined;
  do {
    const page = await client.send(
      new ListObjectsV2Command({ Bucket: "bench", Prefix: "up/", ContinuationToken }),
    );
    ContinuationToken = page.NextContinuationToken;
  } while (ContinuationToken);
}

/** A run that lists, compares and marks. */
export async function orphans(bench: Bench): Promise<void> {
  const rows: string[][] = [];
  for (const size of SIZES) {
    const bucket = bench.aws.s3.createBucket("bench");
    for (let n = 1; n <= size; n++) bucket.put(`up/${n}.jpg`);
    const schema = `create table files (id int primary key, key text);
      insert into files select n, 'up/' || n || '.jpg' from generate_series(1, ${size}) n where n % 100 > 0; create index on files (key)`;
    const baseline = await seconds(listAll);
    const run = await withTemplate(bench, schema, (onCopy) =>
      onCopy(({ url }) => runCli(bench, url, CONFIG, [])),
    );
    const { unnamed } = JSON.parse(run.stdout).policies[0].orphans;
    if (unnamed !== size / 100) throw new Error(`The run found ${unnamed} orphans.`);
    rows.push([size.toLocaleString("en"), ...compared([baseline], [run])]);
  }
  printTable(["Objects", "Bare listing", "pg-retention", "Ratio", "Peak memory"], rows);
}
