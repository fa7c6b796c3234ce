import { Key } from "aws-cdk-lib/aws-kms";
import { arn } from "../../local/aws/service.ts";
import { DATABASE_SECRET } from "../../local/stack/template.ts";
import { createDatabase } from "../support/database.ts";
import { assemble, useStack } from "../support/stack.ts";

const sessions = { table: "sessions", expire: { at: "expires_at" }, actions: ["delete"] };
const optionsWith = (changes = {}, props = {}) => ({
  policies: { policies: { sessions: { ...sessions, ...changes } } },
  onDemandConcurrency: 2,
  within: (stack) => ({ encryptionKey: Key.fromKeyArn(stack, "Key", arn("kms", "key/ours")) }),
  ...props,
});
const KEEPING = { keep: [{ where: "pinned" }] };

const scene = useStack(async () => ({
  ...(await createDatabase(
    "create table sessions (id int primary key, pinned bool, expires_at timestamptz)",
  )),
  options: optionsWith(),
}));

beforeEach(async () => {
  await scene.stack.update(scene.assembly);
  scene.stack.resources.events.length = 0;
  await scene.sql`insert into sessions values (1, true, '2020-01-01'), (2, false, '2020-01-01')`;
});

const deploy = async (changes, props) => scene.stack.update(await assemble(optionsWith(changes, props)));
const left = async () => (await scene.sql`select id from sessions order by id`.values()).flat();
const events = () =>
  scene.stack.resources.events.map(({ RequestType, ResourceType }) =>
    ResourceType.replace("Custom::PgRetention", `${RequestType} `),
  );
const verdict = () =>
  scene.stack.resources.attributes.get(scene.stack.template.one("Custom::PgRetentionCheck").id).Verdict;

test("with a key on the queues and a producer of their own, applications still start runs", async () => {
  const { FunctionName, Name } = scene.stack.template.one("AWS::Lambda::Alias");

  scene.aws.lambda.invokeLater(`${FunctionName}:${Name}`, { command: "start" });
  await scene.stack.poller.drain(scene.aws.lambda.settled());

  expect(await left()).toEqual([]);
  expect(scene.stack.producer.logs).toEqual([]);
  expect(verdict()).toMatch(/^check passed/);
});

test("with the database down, a deployment that fails still rolls back", async () => {
  scene.aws.secrets.put(DATABASE_SECRET, new URL("no_such_database", scene.url).href);
  try {
    await expect(deploy(KEEPING, { check: "fail" })).rejects.toThrow(
      "The Create of Custom::PgRetentionCheck failed",
    );
    expect(events()).toEqual(["Update Schema", "Create Check", "Update Schema", "Delete Check"]);
  } finally {
    scene.aws.secrets.put(DATABASE_SECRET, scene.proxy.url);
  }
});

test("by default a policy that does not fit deploys, and says so then and through the producer", async () => {
  await deploy({ keep: Array.from({ length: 50 }, (_, n) => ({ where: `pinnd_${n}` })) });

  expect(verdict()).toMatch(/^check FAILED .*sessions.*pinnd_0/);
  expect((await scene.stack.producer.invoke({ command: "check" })).payload.result).toMatchObject({
    ok: false,
    problems: expect.arrayContaining([
      expect.objectContaining({ message: expect.stringContaining("pinnd_0") }),
    ]),
  });
});

test("with check: fail it reaches no function, and the rollback passes though the old one no longer fits", async () => {
  await deploy(KEEPING, { check: "fail" });
  scene.stack.resources.events.length = 0;
  await scene.sql`alter table sessions rename pinned to starred`;

  const failure = await deploy({ keep: [{ where: "stared" }] }, { check: "fail" }).catch((error) => error);
  await scene.sql`alter table sessions rename starred to pinned`;

  expect(failure.message).toMatch(/^The Create .*check FAILED.*stared/);
  expect(events()).toEqual(["Update Schema", "Create Check", "Update Schema", "Delete Check"]);
  await scene.run();
  expect(await left()).toEqual([1]);
});

test("a consumer that outlives a deployment leaves the new producer's jobs to a new one", async () => {
  const { stack } = scene;
  const codeOfConsumer = () => ({
    resource: stack.template.one("AWS::Lambda::Function", stack.consumer.name),
    folder: stack.template.folder,
  });
  const old = codeOfConsumer();
  await deploy(KEEPING);
  await stack.consumer.update(old);

  await scene.run();
  expect(await left()).toEqual([1, 2]);
  expect(stack.consumer.logs.join()).toMatch(/"kind":"throttled","code":"NewerJob"/);

  await stack.consumer.update(codeOfConsumer());
  await stack.redrive();
  await stack.poller.drain();
  expect(await left()).toEqual([1]);
});

test("an earlier policy that is deployed again takes over the queued jobs", async () => {
  await deploy(KEEPING);
  await scene.stack.fireSchedule();

  await scene.stack.update(scene.assembly);
  await scene.stack.poller.drain();

  expect([await left(), await scene.dead()]).toEqual([[], []]);
});

test("the stack can be deleted while the database is out of reach, and leaves the schema", async () => {
  scene.proxy.stop();

  await scene.stack.destroy();

  expect(events()).toEqual(["Delete Check", "Delete Schema"]);
  expect(await scene.sql`select from pg_namespace where nspname = 'retention'`).toHaveLength(1);
});
