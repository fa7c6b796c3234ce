import { readFileSync } from "node:fs";
import { join } from "node:path";
import { useAws } from "../aws/setup.ts";
import { invoke, newFolder } from "../cli/project.ts";
import { expectAsReleased, FIXTURES, fixture, RUNS } from "./answers.ts";
import { CONFIG, releasedDatabase } from "./database.ts";

const aws = useAws(beforeAll, afterAll);

async function commandLine(config = CONFIG) {
  const { url } = await releasedDatabase();
  return async (line) => {
    const { code, json } = await invoke([
      ...line.split(" "),
      "--json",
      "--config",
      config,
      "--database-url",
      url,
    ]);
    return { code, json };
  };
}

test("every command takes its released flags, and gives its released JSON and exit code", async () => {
  const cli = await commandLine();
  const answers = {};

  for (const line of [
    "check --policy tokens",
    "plan --policy sessions --group bob --tenant bob --sql --include-disabled",
    "status --policy invoices --exit-code",
    "stats --policy sessions --since 2h --tenant ann",
    "run --policy sessions --group bob --tenant bob --workers 1",
    "run --policy ledger --policy drafts",
    `approve ${RUNS.held} --policy orders --workers 1`,
    "run --policy invoices",
    "run --policy invoices --approve",
    "pause --policy logs --reason audit",
    "resume --policy logs",
    `restore ${RUNS.undoable} --policy mail`,
    "migrate",
    "run --policy unknown",
  ]) {
    answers[line] = await cli(line);
  }

  expectAsReleased("cli-commands", answers);
});

test("a file that is refused gives its problems", async () => {
  const cli = await commandLine(`${FIXTURES}/policies/recipes-audit-log.yaml`);
  const missing = await commandLine("no-such-file.yaml");

  expectAsReleased("cli-refusals", { misfit: await cli("check"), missing: await missing("plan") });
});

test("init writes a file that check accepts", async () => {
  const cli = await commandLine(join(newFolder(), "retention.yaml"));

  const { code, json } = await cli("init");

  expectAsReleased("cli-init", {
    code,
    fields: Object.fromEntries(Object.keys(json).map((key) => [key, true])),
  });
  expect(await cli("check")).toMatchObject({ code: 0 });
});

test("dlq lists and redrives a released message", async () => {
  const cli = await commandLine();
  const [jobs, dead] = [await aws.sqs.createQueue("jobs"), await aws.sqs.createQueue("dead")];
  const [message] = JSON.parse(fixture("messages.json"));
  await aws.sqs.call("SendMessage", "dead", { MessageBody: JSON.stringify(message) });

  expectAsReleased("cli-dlq", {
    list: await cli(`dlq list --dlq-url ${dead.url}`),
    redrive: await cli(`dlq redrive --dlq-url ${dead.url} --queue-url ${jobs.url}`),
  });
  expect((await aws.sqs.receive("jobs", 10)).map(({ Body }) => JSON.parse(Body))).toEqual([message]);
});

test.each(["--version", "--help", "-h", "help run"])("%s is answered", async (line) => {
  expect(await invoke(line.split(" "))).toMatchObject({ code: 0, stdout: expect.stringMatching(/\w/) });
});

test("the package has its released entry points", () => {
  const { name, bin, exports } = JSON.parse(readFileSync("package.json", "utf8"));

  const imported = Object.entries(exports).map(([path, target]) => [path, target.default ?? target]);

  expectAsReleased("package", { name, bin, exports: Object.fromEntries(imported) });
});
