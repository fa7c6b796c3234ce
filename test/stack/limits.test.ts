import { mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { remote } from "../../lib/aws/remote.ts";
import { LocalFunction } from "../../local/stack/function.ts";
import { useAws } from "../aws/setup.ts";

const aws = useAws(beforeAll, afterAll);
const MB = 2 ** 20;

async function outcomeOf(body) {
  const folder = mkdtempSync(join(process.env.TEST_SCRATCH, "function-"));
  mkdirSync(join(folder, "asset.code"));
  writeFileSync(join(folder, "asset.code/index.mjs"), `export async function handler() { ${body} }`);
  const resource = {
    id: "f",
    Code: { S3Key: "code.zip" },
    Handler: "index.handler",
    Timeout: 30,
    MemorySize: 128,
  };
  const local = new LocalFunction({ resource, folder }, { endpoint: aws.endpoint, node: process.execPath });
  const { payload } = await local.invoke({}).finally(() => local.stop());
  return payload?.errorType ?? "ok";
}

test.each([
  [`return "x".repeat(${5 * MB})`, "ok"],
  [`return "x".repeat(${6 * MB})`, "Function.ResponseSizeTooLarge"],
  [`globalThis.held = Buffer.alloc(${128 * MB}, 1)`, "Runtime.ExitError"],
])("a function of 128 MB that does `%s` ends as %s", async (body, outcome) => {
  expect(await outcomeOf(body)).toBe(outcome);
});

test("a request of over 6 MB is refused", async () => {
  const request = { command: "pause", reason: "x".repeat(6 * MB) };
  await expect(remote("f").send(request)).rejects.toMatchObject({ code: "RequestEntityTooLargeException" });
});
