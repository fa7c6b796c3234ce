import { spawn } from "node:child_process";
import { once } from "node:events";
import { CreateBucketCommand, S3Client } from "@aws-sdk/client-s3";
import { afterAll, beforeAll, test } from "@jest/globals";
import { freePort } from "../../local/listen.ts";
import { offlineEnvironment } from "../../local/offline.ts";
import { newFolder } from "../archive/duckdb.ts";
import { until } from "../support/until.ts";

const KEYS = { accessKeyId: "archivist", secretAccessKey: "only-for-this-test" };

/** These tests run when MINIO_BIN names the program. */
export const testOnMinio = process.env.MINIO_BIN ? test : test.skip;

/** A MinIO server on the loopback address, with the bucket `vault`, for the tests of one file. */
export function useMinio() {
  const minio = {};
  if (!process.env.MINIO_BIN) return minio;
  let server;

  beforeAll(async () => {
    const address = `127.0.0.1:${await freePort()}`;
    server = spawn(
      process.env.MINIO_BIN,
      ["server", "--quiet", "--address", address, "--certs-dir", newFolder(), newFolder()],
      {
        stdio: "ignore",
        env: {
          HOME: newFolder(),
          ...{ MINIO_ROOT_USER: KEYS.accessKeyId, MINIO_ROOT_PASSWORD: KEYS.secretAccessKey },
          ...{ MINIO_UPDATE: "off", MINIO_CALLHOME_ENABLE: "off", MINIO_BROWSER: "off" },
        },
      },
    );
    const endpoint = `http://${address}`;
    const env = {
      ...offlineEnvironment(endpoint, KEYS.accessKeyId),
      AWS_SECRET_ACCESS_KEY: KEYS.secretAccessKey,
    };
    Object.assign(process.env, env);
    const s3 = new S3Client({ endpoint, forcePathStyle: true });
    Object.assign(minio, { endpoint, env, s3 });
    await until(() => s3.send(new CreateBucketCommand({ Bucket: "vault" })).catch(() => false));
  });

  afterAll(async () => {
    minio.s3.destroy();
    server.kill();
    await once(server, "exit");
  });
  return minio;
}
