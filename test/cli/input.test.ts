import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { createProject, invoke, newFolder, sessions, sessionsPolicy } from "./project.ts";

const COMMANDS = "init check plan run approve status stats pause resume restore migrate dlq".split(" ");

test.each([...COMMANDS, "dlq list", "dlq redrive"])("%s --help has an example", async (command) => {
  const { code, stdout } = await invoke([...command.split(" "), "--help"]);
  expect(code).toBe(0);
  expect(stdout).toMatch(new RegExp(`Examples?:\n  pg-retention ${command}`));
  expect(stdout).toContain("--json");
});

test("no command prints the help and is refused", async () => {
  const { code, stdout, stderr } = await invoke([]);
  expect({ code, stdout }).toEqual({ code: 2, stdout: "" });
  for (const command of COMMANDS) expect(stderr).toContain(`  ${command} `);
});

describe("a wrong command line changes nothing", () => {
  let project;
  beforeAll(async () => {
    project = await createProject(sessions(5, 5), sessionsPolicy());
  });

  test.each([
    [["rum"], "Did you mean run?"],
    [["run", "--aprove"], "Did you mean --approve?"],
    [["run", "sessions"], "Too many arguments"],
    [["run", "--policy", "sesions"], 'Did you mean "sessions"?'],
    [["run", "--policy", ""], "needs a value"],
    [["run", "--tenant", ""], "needs a value"],
    [["run", "--group", "--approve"], "needs a value"],
    [["run", "--database-url", ""], "needs a value"],
    [["run", "--group", "1", "--group", "2"], "only once"],
    [["run", "--group", "1"], "group"],
    [["run", "--workers", "0"], "from 1 to 64"],
    [["run", "--workers", "1.5"], "from 1 to 64"],
    [["run", "--function", "producer"], "cannot be used with"],
    [["approve"], "Missing required argument"],
    [["approve", "last"], "whole id"],
    [["approve", "6f1c2a9e-3b7d-4c55-9a10-8e2f4d6b7c01"], "run"],
    [["restore", "6f1c2a9e-3b7d-4c55-9a10-8e2f4d6b7c01"], "run"],
    [["pause", "--policy", "sesions"], 'Did you mean "sessions"?'],
    [["migrate", "--policy", "sessions"], "takes no --policy"],
    [["init", "--policy", "sessions"], "takes no --policy"],
    [["stats", "--since", "30m"], "ambiguous"],
    [["stats", "--since", "30"], "no unit"],
    [["stats", "--since", "99999 years"], "1,000 years"],
    [["dlq", "list"], "--dlq-url"],
  ])("%j", async (argv, cause) => {
    const { code, stderr, json } = await project.cli("--json", ...argv);
    expect(code).toBe(2);
    expect(stderr).toContain(cause);
    expect(json).toMatchObject({
      ok: false,
      error: { kind: "refused", message: expect.stringContaining(cause) },
    });
    expect(await project.count("sessions")).toBe(10);
  });
});

test("a file that does not parse gives every problem with its line, and runs nothing", async () => {
  const project = await createProject(sessions(5, 5), `${sessionsPolicy()}\n  other: { tabel: x }`);
  const { code, stderr, json } = await project.cli("run", "--json");
  expect(code).toBe(2);
  expect(stderr).toMatch(/retention\.yaml:7 other: .*Did you mean "table"\?/);
  expect(json.error.problems[0]).toMatchObject({ file: project.config, line: 7, policy: "other" });
  expect(await project.count("sessions")).toBe(10);
});

test("a missing file points to init", async () => {
  for (const argv of [["plan"], ["plan", "--config", "nowhere.yaml"]]) {
    expect(await invoke(argv)).toMatchObject({
      code: 2,
      stderr: expect.stringContaining("pg-retention init"),
    });
  }
});

test.each(["init", "migrate"])("%s refuses --function, and does not act here instead", async (name) => {
  expect(await invoke([name, "--function", "producer"])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("takes no --function"),
  });
});

test("no message holds a password or a stack trace, wherever the URL was typed", async () => {
  const { url } = await createProject("");
  const config = join(newFolder(), "retention.yaml");
  writeFileSync(config, `policies:${sessionsPolicy()}`);
  const wrong = Object.assign(new URL(url), { password: "hunter2", pathname: "/missing" }).href;
  for (const argv of [
    [wrong],
    ["plan", `--databse-url=${wrong}`],
    ["plan", "--config", wrong],
    ["plan", "--config", config, "--policy", wrong, "--database-url", url],
    ["restore", wrong],
    ["restore", "host=127.0.0.1 password='a hunter2'"],
    ["stats", "--database-url", wrong, "--database-url", wrong],
    ["stats", "--database-url", wrong.replace("postgres:", "mysql:")],
    ...["check", "plan", "run", "status", "stats", "migrate"].map((name) => [
      name,
      "--config",
      config,
      "--database-url",
      wrong,
    ]),
  ]) {
    const { code, stdout, stderr } = await invoke([...argv, "--json"]);
    expect([1, 2]).toContain(code);
    expect(stderr).toContain("error");
    expect(stdout + stderr).not.toMatch(/hunter2|\n\s+at /);
  }
});
