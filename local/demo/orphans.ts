import type { Scene } from "./story.ts";
import { fire, paragraph, say } from "./story.ts";

const STRAY = "event-never-saved";

/** A collection that no event names is found, waited for and, once a person has looked, deleted. */
export async function sweepCollections(scene: Scene): Promise<void> {
  const { sql, aws, stack } = scene;
  async function night(): Promise<{ run_id: string; status: string }> {
    await fire(scene);
    await stack.poller.drain();
    const [part] = await sql<{ run_id: string; status: string }[]>`
      select run_id, status from retention.run_policies where policy = 'stray-collections' order by started_at desc limit 1`;
    if (!part) throw new Error("The sweep did not run.");
    return part;
  }
  const isThere = (): string => (aws.rekognition.collections.has(STRAY) ? "still there" : "gone");

  aws.rekognition.createCollection(STRAY, [], new Date(Date.now() - 30 * 86_400_000));
  paragraph(`The application once crashed after it had created ${STRAY}, and before it had saved the event.`);
  await night();
  say(`The nightly sweep finds that no row names that collection, and only marks it. It is ${isThere()}.`);

  await sql`update retention.marks set marked_at = marked_at - interval '8 days' where kind = 'orphan'`;
  const { run_id: runId, status } = await night();
  paragraph(
    `A week later it is still unnamed. This would be the policy's first deletion, so the run is ${status}.`,
  );
  await stack.producer.invoke({ command: "approve", runId });
  await stack.poller.drain();
  say(
    `A person approves it, and the collection is ${isThere()}. These are left: ${[...aws.rekognition.collections.keys()].join(", ")}.`,
  );
}
