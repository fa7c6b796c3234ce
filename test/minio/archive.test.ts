import { spawn } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { GetObjectCommand, ListObjectsV2Command } from "@aws-sdk/client-s3";
import { download, duckdb, newFolder, parquet } from "../archive/duckdb.ts";
import { built } from "../support/built.ts";
import { fileOf, setup } from "../support/engine.ts";
import { startProxy } from "../support/proxy.ts";
import { testOnMinio, useMinio } from "./server.ts";

const minio = useMinio();
const ROW = "concat_ws('|', id, amount, note)";

testOnMinio(
  "DuckDB reads from MinIO exactly the rows that went, after runs that were killed",
  async () => {
    const { endpoint, env, s3 } = minio;
    const db =
      await setup(`create table "the log" (id bigint primary key, at timestamptz, amount numeric, note text);
      insert into "the log" select n, now() - n * interval '1.000001 s', n / 7.0, md5(n::text) || ' é'
      from generate_series(1, 250000) n; analyze "the log"`);
    const proxy = await startProxy(db.url);
    try {
      const expected = await db.sql
        .unsafe(
          `select md5(string_agg(${ROW} || (extract(epoch from at) * 1000000)::bigint, '' order by id)) from "the log"`,
        )
        .values();
      const config = join(newFolder(), "retention.json");
      const actions = [{ archive: { to: "s3://vault/db/", endpoint } }, "delete"];
      writeFileSync(
        config,
        JSON.stringify(
          fileOf({ table: "the log", where: "true", guard: false, pace: { batchSize: 10_000 }, actions }),
        ),
      );
      const command = [await built("cli"), "run", "--config", config, "--database-url", proxy.url];
      const listed = async () =>
        (await s3.send(new ListObjectsV2Command({ Bucket: "vault" }))).Contents ?? [];

      const moments = [
        async () => (await db.count('"the log"')) < 230_000,
        async () => (await db.count("retention.archive_files where uploads > 0")) > 0,
        // The file is in the store, and its rows are not forgotten yet.
        async () => (await listed()).length > 0,
        async () => false,
      ];
      const endings = [];
      for (const isDue of moments) {
        const child = spawn(process.execPath, command, { stdio: "ignore", env });
        proxy.onReply = async ({ committed }) =>
          committed && (await isDue()) && child.kill("SIGKILL") ? "cut" : undefined;
        const [code, signal] = await once(child, "exit");
        endings.push(signal ?? code);
      }
      expect(endings).toEqual(["SIGKILL", "SIGKILL", "SIGKILL", 0]);

      const contents = new Map();
      for (const { Key } of await listed()) {
        const { Body } = await s3.send(new GetObjectCommand({ Bucket: "vault", Key }));
        contents.set(Key, await Body.transformToByteArray());
      }
      const from = parquet(join(download({ contents }), "db"), "public.the%20log");
      expect(
        await duckdb(`select md5(string_agg(${ROW} || epoch_us("at"), '' order by id)) from ${from}`),
      ).toEqual([...expected]);
      expect(await db.count('"the log"')).toBe(0);
    } finally {
      proxy.stop();
    }
  },
  300_000,
);
