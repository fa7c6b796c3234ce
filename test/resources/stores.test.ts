import { createHash } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import fc from "fast-check";
import { rekognition } from "../../lib/actions/rekognition/client.ts";
import { s3 } from "../../lib/actions/s3/client.ts";
import { run } from "../../lib/index.ts";
import { startAws } from "../../local/aws.ts";
import { listen } from "../../local/listen.ts";
import { useAws } from "../aws/setup.ts";
import { fileOf, oldItems, setup } from "../support/engine.ts";
import { runBeside, saying } from "../support/guarantees.ts";

const aws = useAws();

const CDN = "https://cdn.example.com/";
const removing = (objects, table = "items") => ({
  ...oldItems,
  table,
  guard: false,
  actions: [{ deleteObjects: { bucket: "files", ...objects } }, "delete"],
});

/** Expired `items` that name the values of `going`, young ones for `staying`, and young `logos`. */
async function naming(going, staying = [], logos = [], type = "text") {
  const db = await setup(`create table items (id serial primary key, at timestamptz, file ${type});
    create table logos (id serial primary key, at timestamptz, file text)`);
  const add = (table, values, at) =>
    db.sql.unsafe(
      `insert into ${table} (at, file) select ${at}, value::${table === "items" ? type : "text"} from json_array_elements_text($1::text::json)`,
      [JSON.stringify(values)],
    );
  await add("items", going, "'2001-02-03'");
  await add("items", staying, "now()");
  await add("logos", logos, "now()");
  return db;
}

function bucketOf(keys, store = aws) {
  const bucket = store.s3.createBucket("files");
  bucket.put(...keys);
  return bucket;
}

describe("url", () => {
  test("what follows it is percent-decoded, less any query, and other values fail their rows alone", async () => {
    const good = [`${CDN}a%20b+%C3%A9?v=1`, `${CDN}old/c#top`, "d%20", "s3://files/e"];
    const bad = [`${CDN}f%FF`, `${CDN}?g`, `${CDN}h%00`, "https://cdn.example.com.example.org/i"];
    const [db, bucket] = [
      await naming([...good, ...bad]),
      bucketOf(["a b+é", "c", "old/c", "d%20", "e", "i"]),
    ];
    const policy = removing({ key: "file", url: [CDN.slice(0, -1), `${CDN}old/`] });
    expect(await db.run(policy)).toMatchObject({ status: "failed", rows: 4, failed: 4 });
    expect([await db.ids("items"), bucket.keys()]).toEqual([
      [5, 6, 7, 8],
      ["i", "old/c"],
    ]);
  });

  test("prefix confines the decoded key", async () => {
    const [db, bucket] = [await naming([`${CDN}%61/1`, `${CDN}b/1`]), bucketOf(["a/1", "b/1"])];
    expect(await db.run(removing({ key: "file", url: CDN, prefix: "a/" }))).toMatchObject({
      rows: 1,
      errors: [saying(/outside the prefix/)],
    });
    expect(bucket.keys()).toEqual(["b/1"]);
  });

  test("a surviving row spares its object, however either row spells it", async () => {
    const spelling = fc.tuple(fc.nat(3), fc.nat(), fc.constantFrom("", "?v=%2", "#a?b"));
    const key = fc.string({ unit: fc.constantFrom(..."aZ /+%?#é😀\\'\n4"), maxLength: 6 });
    const spell = (name, [form, bits, query]) => {
      if (form < 2) return form ? name : `s3://files/${name}`;
      const escaped = (letter) => Buffer.from(letter).toString("hex").replace(/../g, "%$&");
      const letters = [...name].map((each, at) =>
        /[%?#]/.test(each) || (bits >> at) & 1 ? escaped(each) : each,
      );
      return (
        CDN + letters.join("").replace(/%../g, (each) => (form === 2 ? each : each.toUpperCase())) + query
      );
    };
    const cases = fc
      .sample(fc.tuple(key, spelling, fc.option(spelling, { freq: 3 })), { seed: 15, numRuns: 400 })
      .map(([name, going, staying], index) => ({ name: `${index}.${name}`, going, staying }));
    const shared = cases.filter(({ staying }) => staying);
    const db = await naming(
      cases.map(({ name, going }) => spell(name, going)),
      [`${CDN}%FF%00%`, ...shared.map(({ name, staying }) => spell(name, staying))],
    );
    const bucket = bucketOf(cases.map(({ name }) => name));
    expect(await db.run(removing({ key: "file", url: CDN }))).toMatchObject({ status: "done", rows: 400 });
    expect(bucket.keys()).toEqual(shared.map(({ name }) => name).sort());
  });

  test.each([
    ["text[]", `{${CDN}a%20b,c}`, `{${CDN}%61 b?x}`],
    ["jsonb", `["a b", "c"]`, `"${CDN}a%20b"`],
  ])("it is read in %s", async (type, going, staying) => {
    const [db, bucket] = [await naming([going], [staying], [], type), bucketOf(["a b", "c"])];
    expect(await db.run(removing({ key: "file", url: CDN }))).toMatchObject({ status: "done", rows: 1 });
    expect(bucket.keys()).toEqual(["a b"]);
  });

  test("a folder may be a URL, and a surviving one stays", async () => {
    const db = await naming([`${CDN}a%20b/`, "c d/"], [`${CDN}c%20d/?x`]);
    const bucket = bucketOf(["a b/1", "c d/1"]);
    expect(await db.run(removing({ under: "file", url: CDN }))).toMatchObject({ status: "done", rows: 2 });
    expect(bucket.keys()).toEqual(["c d/1"]);
  });

  test.each(["items", "logos"])("another policy's url, on %s, spares too", async (table) => {
    const staying = [`${CDN}a%20b`];
    const db = await (table === "items" ? naming(["a b", "c"], staying) : naming(["a b", "c"], [], staying));
    const bucket = bucketOf(["a b", "c"]);
    await runBeside(db.sql, removing({ key: "file" }), { other: removing({ key: "file", url: CDN }, table) });
    expect(bucket.keys()).toEqual(["a b"]);
  });
});

describe("endpoint", () => {
  let store;
  beforeEach(async () => {
    store = await startAws();
  });
  afterEach(() => store.stop());

  test.each([
    ["another endpoint does not spare", () => ({}), []],
    [
      "the same endpoint spares, in any spelling",
      () => ({ endpoint: `${store.endpoint.toUpperCase()}/`, region: "auto" }),
      ["a"],
    ],
  ])("a bucket of the same name at %s", async (_, place, left) => {
    const db = await naming(["a"], [], ["a"]);
    const [ours, amazons] = [bucketOf(["a"], store), bucketOf(["a"])];
    await runBeside(db.sql, removing({ key: "file", endpoint: store.endpoint }), {
      logos: removing({ key: "file", ...place() }, "logos"),
    });
    expect([ours.keys(), amazons.keys()]).toEqual([left, ["a"]]);
  });

  test.each([
    ["the environment", () => ({ STORE_ACCESS_KEY_ID: "own", STORE_SECRET_ACCESS_KEY: "s" })],
    [
      "a secret",
      () => ({ STORE_SECRET_ARN: aws.secrets.put("keys", { accessKeyId: "own", secretAccessKey: "s" }) }),
    ],
  ])("keys from %s go to that store alone", async (_, settings) => {
    Object.assign(process.env, settings());
    for (const each of [aws, store]) bucketOf([], each);
    for (const place of [{ endpoint: store.endpoint }, {}])
      await s3(place).deleteObjects("files", [{ key: "a" }]);
    expect([store, aws].map(({ calls }) => calls.at(-1).caller)).toEqual(["own", "local"]);
  });

  test.each([
    [() => ({ STORE_ACCESS_KEY_ID: "own" }), /go together/],
    [() => ({ STORE_SECRET_ARN: aws.secrets.put("keys", "hunter2") }), /^Secret \S+ must hold JSON[^2]*$/],
  ])("keys that cannot be used are refused: %#", async (settings, message) => {
    Object.assign(process.env, settings());
    await expect(s3({ endpoint: store.endpoint }).deleteObjects("files", [{ key: "a" }])).rejects.toThrow(
      message,
    );
  });

  test("a store that refuses is named, and the row stays", async () => {
    const db = await naming(["a"]);
    bucketOf(["a"], store);
    store.fail("DeleteObjects", "NotImplemented");
    expect(await db.run(removing({ key: "file", endpoint: store.endpoint }))).toMatchObject({
      rows: 0,
      errors: [saying(`NotImplemented\\): ${store.endpoint} refused`)],
    });
  });
});

describe("what is sent", () => {
  const requests = [];
  let server;
  let endpoint;
  beforeEach(async () => {
    requests.length = 0;
    server = createServer(async (request, response) => {
      requests.push({ ...request.headers, url: request.url, body: await text(request) });
      response.end(request.headers["x-amz-target"] ? "{}" : "<DeleteResult/>");
    });
    endpoint = `http://127.0.0.1:${await listen(server)}`;
  });
  afterEach(() => {
    server.closeAllConnections();
    return once(server.close(), "close");
  });

  test("another store gets a signed Content-MD5, no other checksum, and its region", async () => {
    await s3({ endpoint, region: "auto" }).deleteObjects("files", [{ key: "é" }]);
    const [{ body, authorization, url, ...headers }] = requests;
    expect(headers["content-md5"]).toBe(createHash("md5").update(body).digest("base64"));
    expect(Object.keys(headers).join()).not.toContain("checksum");
    expect([url, authorization]).toEqual([saying(/^\/files/), saying(/\/auto\/s3\/.*content-md5/)]);
  });

  test("Rekognition is asked in the file's region", async () => {
    process.env.AWS_ENDPOINT_URL = endpoint;
    const policy = { ...oldItems, guard: false, actions: [{ deleteCollection: "file" }, "delete"] };
    await run({
      config: fileOf(policy, { rekognition: { region: "eu-west-2" } }),
      database: (await naming(["a"])).sql,
    });
    await expect(rekognition().deleteCollection("a")).rejects.toThrow(/does not confirm/);
    expect(requests.map(({ authorization }) => authorization.split("/")[2])).toEqual([
      "eu-west-2",
      "us-east-1",
    ]);
  });
});
