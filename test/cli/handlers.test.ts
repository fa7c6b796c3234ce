import { execFile } from "node:child_process";
import { writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { built } from "../support/built.ts";
import { createProject, sessions } from "./project.ts";

const bundle = await built("cli");

const POLICY = `
  sessions:
    table: sessions
    expire: { at: expires_at }
    actions: [{ call: revoke }, delete]`;

/** In a process of its own, since jest would load the module in its own way. */
async function runWith(source) {
  const project = await createProject(sessions(2, 5), POLICY);
  const cwd = dirname(project.config);
  if (source) writeFileSync(join(cwd, "my #1.mjs"), source);
  const argv = [bundle, "run", "--handlers", "my #1.mjs"];
  const ended = await new Promise((resolve) => {
    execFile(process.execPath, argv, { cwd, env: { DATABASE_URL: project.url } }, (error, stdout, stderr) =>
      resolve({ code: error?.code ?? 0, output: stdout + stderr }),
    );
  });
  return { ...ended, left: await project.count("sessions") };
}

test("--handlers gives the module's handlers, and the process ends though they keep something open", async () => {
  const source = `setInterval(() => {}, 1000);
    export default { revoke: (rows) => console.error("revoked", rows.map(({ id }) => id).join()) };`;
  expect(await runWith(source)).toEqual({
    code: 0,
    output: expect.stringMatching(/revoked (1,2|2,1)/),
    left: 5,
  });
});

test.each([
  [undefined, /cannot be loaded: Cannot find module/],
  ["export const revoke = () => {};", /default export .* must be an object of functions/],
  ["export default { async *revoke() {} };", /"revoke" is a generator/],
  ["export default {};", /retention.yaml:5.*no handler "revoke"/s],
])("the module %j is refused", async (source, message) => {
  expect(await runWith(source)).toEqual({ code: 2, output: expect.stringMatching(message), left: 7 });
});

test.each([
  ["rejection", "Promise.reject(new Error('secret ' + rows[0].id))"],
  ["exception", "process.nextTick(() => { throw { rows, word: 'secret' }; })"],
])("a handler's unawaited %s stops the run, and is not printed", async (_, statement) => {
  const { code, output, left } = await runWith(`export default { revoke(rows) { ${statement}; } };`);
  expect([code, left]).toEqual([1, 7]);
  expect(output).toMatch(/nothing awaited/);
  expect(output).not.toMatch(/secret/);
});
