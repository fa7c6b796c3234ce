import { exampleSql } from "../../local/example.ts";
import { invoke } from "../cli/project.ts";
import { createDatabase } from "../support/database.ts";
import { examplePolicies, useStack } from "../support/stack.ts";
import { faceOf } from "./world.ts";

const scene = useStack(async () => ({
  ...(await createDatabase(exampleSql("photo-events", "schema.sql"))),
  options: { policies: examplePolicies("photo-events", { erasures: true }) },
}));
const [GUEST, FACE] = [faceOf("guest"), faceOf("face")];
const cli = (...words) => invoke([...words, "--json", "--function", scene.stack.producer.name]);
const viaAlias = (alias, request) => scene.stack.producer.invoke(request, { alias });

async function addGuest() {
  Object.assign(process.env, scene.aws.env);
  await scene.sql`insert into guests (id, name) values (${GUEST}, 'Anong')`;
  await scene.sql`insert into selfies (guest_id, object_key, rekognition_face_id) values (${GUEST}, 'selfies/a', ${FACE})`;
  scene.aws.rekognition.createCollection("guests", [FACE]);
  const bucket = scene.aws.s3.createBucket("guest-selfies", { versioned: true });
  bucket.put("selfies/a", "selfies/a");
  return bucket;
}

test("an application's request stays open while Rekognition keeps the face, and an operator finishes it", async () => {
  const bucket = await addGuest();
  scene.aws.rekognition.associated.add(FACE);
  await viaAlias("erasure", { command: "erase", keys: [GUEST] });
  await scene.stack.poller.drain();

  const [open] = (await cli("receipts", "--open")).json.receipts;
  expect(open.causes[0]).toContain("it belongs to a Rekognition user");
  expect(JSON.stringify(open)).not.toContain(FACE);
  await scene.sql`update retention.erasures set requested_at = now() - interval '8 days'`;
  await scene.stack.stats.invoke({ command: "monitor" });
  const [, age] = /"OldestErasureRequest":(\d+)/.exec(
    JSON.stringify(scene.stack.stats.logs).replaceAll("\\", ""),
  );
  const { Threshold } = scene.stack.template.one("AWS::CloudWatch::Alarm", "RetentionAlarmsErasureOverdue");
  expect([Threshold, Number(age) > Threshold]).toEqual([7 * 86_400, true]);

  scene.aws.rekognition.associated.clear();
  let erased;
  const erasing = cli("erase", GUEST).then((result) => (erased = result));
  while (!erased) await scene.stack.poller.drain();
  expect(await erasing).toMatchObject({
    code: 0,
    json: { receipts: [{ id: open.id, resources: { deleted: 3 } }] },
  });
  expect([bucket.versions(), scene.aws.rekognition.collections.get("guests").size]).toEqual([[], 0]);
  expect(await scene.sql`select from retention.cleanup_log where error like ${`%${FACE}%`}`).toHaveLength(0);
});

test("the alias for erasures takes nothing else, and the one for runs takes no erasure", async () => {
  await addGuest();
  const answers = [
    await viaAlias("on-demand", { command: "erase", keys: [GUEST] }),
    await viaAlias("erasure", { command: "start" }),
    await viaAlias("erasure", { command: "receipts" }),
  ];
  for (const answer of answers) expect(JSON.stringify(answer)).toContain("alias takes only the command");
  expect(await scene.sql`select from retention.runs`).toHaveLength(0);
});
