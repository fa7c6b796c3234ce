import { FAR_OFF } from "../support/production.ts";
import { createProject, sessions, sessionsPolicy } from "./project.ts";

test("run --due runs a policy once in its period, and history shows that in each of its forms", async () => {
  const { cli } = await createProject(sessions(5, 5), sessionsPolicy(`schedule: ${FAR_OFF}`));
  expect((await cli("run", "--due", "--json")).json.policies).toMatchObject([{ rows: 5 }]);
  expect(await cli("run", "--due", "--json")).toMatchObject({ code: 0, json: { runId: null, policies: [] } });

  expect((await cli("history", "--by", "month", "--json")).json.totals).toMatchObject([
    { policy: "sessions", deleted: 5, changed: 0 },
  ]);
  expect((await cli("history")).stdout).toMatch(/sessions .* 5/);
  expect((await cli("history", "--markdown")).stdout).toContain("```mermaid");
});

test("plan --search exits 1 where a person's value would be left, and never prints it", async () => {
  const { cli } = await createProject(
    `create table users (id int primary key, email text); insert into users values (1, 'ann@example.com'), (2, 'bob@example.com');
     create table mail (payload jsonb); insert into mail values ('{"to": "ANN@example.com"}')`,
    "\n  erase: { table: users, onRequest: true, identifiers: [email], actions: [delete] }",
  );
  const { code, stdout, stderr } = await cli("plan", "--key", "1", "--search");
  expect([code, /mail.*payload/.test(stdout), /ann@/i.test(stdout + stderr)]).toEqual([1, true, false]);
  expect((await cli("plan", "--key", "2", "--search")).code).toBe(0);
});
