import { writeFileSync } from "node:fs";
import { stringify } from "yaml";
import { createProject } from "../cli/project.ts";
import { ANONYMISE, SHOP } from "./support.ts";

test("erase exits by its worst receipt, and receipts and status show what is open", async () => {
  const { cli, config, sql } = await createProject(SHOP);
  writeFileSync(
    config,
    stringify({ policies: { one: ANONYMISE, two: ANONYMISE } }, { aliasDuplicateObjects: false }),
  );
  await sql`update users set on_hold = true where id = 2`;
  const erase = (...keys) => cli("erase", "--policy", "one", ...keys);

  expect(await cli("receipts", "--json")).toMatchObject({ code: 0, json: { receipts: [] } });
  expect(await cli("erase", "1")).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('"one" or "two"'),
  });
  expect(await erase("1")).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/public.invoices +- +- +1 +Tax law/),
  });
  expect(await erase("1", "2")).toMatchObject({ code: 3, stdout: expect.stringContaining("Litigation") });
  expect((await erase("1", "2", "3")).code).toBe(1);

  const listed = async (...flags) =>
    (await cli("receipts", "--json", ...flags)).json.receipts.map(({ key, status }) => [key, status]);
  expect(await listed()).toEqual([
    ["1", "complete"],
    ["2", "held"],
    ["3", "not-found"],
  ]);
  expect([await listed("--open"), await listed("--key", "3"), await listed("--policy", "two")]).toEqual([
    [["2", "held"]],
    [["3", "not-found"]],
    [],
  ]);
  expect((await cli("receipts", "--policy", "three")).code).toBe(2);
  expect((await cli("status")).stdout).toContain("1 open request, 1 held by a keep rule");
});

test("init --erasure prints a file that passes check and erases, by a key of several columns", async () => {
  const { cli, config, count } = await createProject(`
    create table "People" (org int, id int, primary key (org, id));
    create table notes (org int, person_id int, foreign key (org, person_id) references "People");
    create table keys (org int, owner int, foreign key (org, owner) references "People" on delete cascade);
    create table log (org int, owner int not null);
    create table mail (person_id text);
    insert into "People" values (1, 1), (1, 2);
    insert into notes table "People"; insert into keys table "People"; insert into log table "People";
    insert into mail values ('1'), ('2');`);

  const { stdout } = await cli("init", "--erasure", "people");
  expect(stdout).toContain("keys.(org, owner): on delete cascade");
  writeFileSync(config, stdout);

  expect((await cli("erase", "[1, 1]", "--json")).json.receipts).toMatchObject([
    { key: '["1","1"]', status: "complete" },
  ]);
  // `mail` has only a part of the key, so its rows could be those of another organisation.
  expect(await Promise.all(['"People"', "notes", "keys", "log", "mail"].map(count))).toEqual([1, 1, 1, 1, 2]);
  expect(await cli("init", "--erasure", "log")).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("no primary key"),
  });
});

test("without foreign keys, the draft takes the parts of the person's rows, and nobody else's", async () => {
  const { cli, config, count, sql } = await createProject(`
    create table users (id int primary key); insert into users values (1), (2);
    create table posts (id int primary key, user_id int not null); insert into posts values (1, 1);
    create table post_locations (post_id int); insert into post_locations values (1);
    create table replies (id int primary key, post_id int not null, user_id int not null); insert into replies values (1, 1, 2);
    create table preferences (owner_type text, owner_id int not null); insert into preferences values ('User', 1), ('Project', 1);
    create table identities (flickr_user_id text); insert into identities values ('1');`);
  writeFileSync(config, (await cli("init", "--erasure", "users")).stdout);

  expect([(await cli("erase", "1")).code, await count("replies")]).toEqual([1, 1]);
  await sql`delete from replies`;
  expect((await cli("erase", "1")).code).toBe(0);
  const left = [
    "post_locations",
    "preferences where owner_type = 'Project'",
    "preferences",
    "identities where flickr_user_id = '1'",
  ];
  expect(await Promise.all(left.map(count))).toEqual([0, 1, 1, 1]);
});

test("init --erasure prints a file that compiles, whatever the types of the lookalikes", async () => {
  const { cli, config } = await createProject(`
    create table users (id uuid primary key);
    create table posts (id int primary key, user_id uuid references users, author uuid references users);
    create table mail (id int primary key, user_id varchar(40), author text);
    create table events (id int primary key, user_id jsonb);
    create table lists (id int primary key, user_id uuid[]);
    create table counts (id int primary key, user_id int);`);
  writeFileSync(config, (await cli("init", "--erasure", "users")).stdout);
  expect(await cli("check")).toMatchObject({ code: 0, stderr: "" });
});
