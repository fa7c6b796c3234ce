import { PutObjectCommand, paginateListObjectsV2 } from "@aws-sdk/client-s3";
import { items, range, setup } from "../support/engine.ts";
import { ageMarks } from "../support/undo.ts";
import { testOnMinio, useMinio } from "./server.ts";

const minio = useMinio();

/** MinIO takes an object's date from this header. */
function put(Key: string, date = "2020-01-01T00:00:00Z") {
  const command = new PutObjectCommand({ Bucket: "vault", Key, Body: Key });
  command.middlewareStack.add(
    (next) => (call) => {
      call.request.headers["x-minio-source-mtime"] = date;
      return next(call);
    },
    { step: "build" },
  );
  return minio.s3.send(command);
}

async function keys() {
  const all = [];
  for await (const page of paginateListObjectsV2({ client: minio.s3 }, { Bucket: "vault" }))
    all.push(...page.Contents.map(({ Key }) => Key));
  return all.sort();
}

testOnMinio(
  "over several pages of a listing, only what two runs found unnamed and unchanged goes",
  async () => {
    const store = { bucket: "vault", endpoint: minio.endpoint };
    const db = await setup(`${items(0, 1200, "file text")} update items set file = 'up/é +%' || id`, {
      tables: { items: { resources: [{ deleteObjects: { ...store, key: "file" } }] } },
    });
    const sweep = {
      orphans: { ...store, prefix: "up/" },
      expire: { after: "7 days" },
      guard: false,
      actions: ["delete"],
    };
    const staying = [
      ...range(1, 1200).map((id) => `up/é +%${id}`),
      "elsewhere/stray",
      "up/named",
      "up/rewritten",
    ];
    for (const key of [...staying, "up/a stray", "up/é +%stray", "up/😀"]) await put(key);
    await put("up/young", new Date().toISOString());

    expect((await db.plan(sweep)).orphans).toMatchObject({ named: 1200, missing: 0 });
    expect(await db.run(sweep)).toMatchObject({ status: "done", rows: 0 });
    await ageMarks(db.sql, "8 days");
    await db.sql`insert into items (id, file) values (0, 'up/named')`;
    await put("up/rewritten", "2021-01-01T00:00:00Z");

    expect(await db.run(sweep)).toMatchObject({ status: "done", rows: 3 });
    expect(await keys()).toEqual([...staying, "up/young"].sort());
  },
);
