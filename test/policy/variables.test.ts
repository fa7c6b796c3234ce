// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these are a policy file's variables.
import { expect, test } from "@jest/globals";
import { parsePolicyObject, parsePolicyText } from "../../lib/actions/index.ts";
import { fingerprintOf } from "../../lib/policy/fingerprint.ts";

const fileWith = (...actions) => `policies:
  p:
    table: items
    where: note <> '\${NOT_READ}'
    actions:
${[...actions, "delete"].map((action) => `      - ${action}\n`).join("")}`;

const parse = (text, values) => parsePolicyText(text, "f.yaml", { values, source: "the environment" });
const UPLOADS = fileWith('deleteObjects: { bucket: "uploads-${STAGE}", key: k }');

test("variables are read in the keys that name a store, and nowhere else", () => {
  const text = `${fileWith(
    'set: { url: "${A}" }',
    'deleteObjects: { bucket: "${A}-${B}", prefix: "${A}/", endpoint: "https://${B}", region: "${B}", url: ["/${A}"], key: "${A}" }',
    'deleteFaces: { collection: "${A}-faces", prefix: "${A}", face: f }',
    'deleteCollection: { id: c, prefix: "${B}" }',
  )}
rekognition: { region: "\${B}" }
tables: { parts: { resources: { deleteObjects: { bucket: "\${A}", key: k } } } }`;
  const file = parse(text, { A: "one", B: "two" });
  expect(file).toMatchObject({
    rekognition: { region: "two" },
    tables: [{ resources: [{ bucket: "one" }] }],
    policies: [{ where: "note <> '${NOT_READ}'" }],
  });
  const [set, ...rest] = file.policies[0].actions;
  expect(JSON.stringify(set)).toContain("${A}");
  expect(rest).toMatchObject([
    {
      ...{ bucket: "one-two", prefix: "one/", endpoint: "https://two", region: "two", url: ["/one/"] },
      objects: { keys: [{ column: "${A}" }] },
    },
    { collection: { name: "one-faces" }, prefix: "one" },
    { prefix: "two" },
    { kind: "delete" },
  ]);
  expect(parsePolicyObject(file.document).policies).toEqual(file.policies);
});

test.each([
  [undefined, "needs ${STAGE}, which is not set in the environment."],
  ["", "needs ${STAGE}, which is empty in the environment."],
  ["${STAGE}", 'needs ${STAGE}, whose value must not hold a "$".'],
  ["*", "must be a bucket's bare name"],
])("the value %j is refused with its line", (STAGE, message) => {
  expect(() => parse(UPLOADS, { STAGE })).toThrow(`f.yaml:6 p: actions[0].deleteObjects.bucket ${message}`);
});

test.each(["${STAGE:-dev}", "${STAGE", "${}", "${Token[TOKEN.1]}"])("%s is no variable", (written) => {
  expect(() => parse(UPLOADS.replace("${STAGE}", written), { STAGE: "dev" })).toThrow(/:6 .* as \$\{NAME\}/);
});

test("jobs that were planned for one value are not done for another", () => {
  const [dev, live] = ["dev", "live"].map((STAGE) => parse(UPLOADS, { STAGE }));
  expect(fingerprintOf(dev, dev.policies[0])).not.toBe(fingerprintOf(live, live.policies[0]));
});

test.each(["minio:9000", "https://me:secret@store.example", "ftp://store.example", "https://[a"])(
  "the endpoint %s is refused, and not repeated",
  (E) => {
    const text = fileWith('deleteObjects: { bucket: files, key: k, endpoint: "${E}" }');
    expect(() => parse(text, { E })).toThrow(
      /endpoint must be a URL such as https:\/\/s3.example.com, with no user, password or query.$/,
    );
  },
);
