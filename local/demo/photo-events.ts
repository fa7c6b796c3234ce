import { createCollections } from "../example.ts";
import { eraseGuests } from "./erasure.ts";
import { sweepCollections } from "./orphans.ts";
import { counted, fire, paragraph, type Scene, say, table } from "./story.ts";

const THROTTLED = "event-marathon";
const DENIED = "event-graduation";

export async function photoEvents(scene: Scene): Promise<void> {
  const { sql, aws, stack } = scene;
  await createCollections(sql, aws);

  say("An event expires once it is 30 days old and past its own expiry date. Its photos are then hidden,");
  say("and its Rekognition collection is deleted. This is what there is:");
  await showEvents(scene);

  aws.fail(THROTTLED, "ThrottlingException", 1);
  const allow = aws.fail(DENIED, "AccessDeniedException");
  paragraph(
    `The schedule fires, and the producer queues ${counted(await fire(scene), "job")}: one an event, and one to list the collections.`,
  );
  say(`Rekognition is about to throttle ${THROTTLED} once, and to deny ${DENIED}.`);
  await stack.poller.drain();
  say("");
  for (const collection of [THROTTLED, DENIED]) say(`  ${collection}: ${attempts(scene, collection)}`);
  paragraph(await queues(scene));
  await showFailedJobs(scene);

  allow();
  paragraph(`Somebody mends the permission, and redrives ${counted(await stack.redrive(), "job")}.`);
  await stack.poller.drain();
  say(await queues(scene));
  await showEvents(scene);

  const queued = await fire(scene);
  await stack.poller.drain();
  paragraph(`The next night the schedule fires again, and the producer queues ${counted(queued, "job")}.`);
  await table(sql`
    select row_number() over (order by started_at) as run, status, rows as events,
           resources_deleted as "collections deleted"
    from retention.run_policies where policy = 'expired-events' order by started_at`);

  await eraseGuests(scene);
  await sweepCollections(scene);
}

async function showEvents({ sql, aws }: Scene): Promise<void> {
  await table(sql`
    select coalesce(split_part(min(object_key), '/', 2), '(no photos)') as event,
           extract(day from now() - created_at) as "days old",
           case when expires_at < now() then 'passed' else 'ahead' end as expiry,
           count(photos.id) filter (where deleted_at is null) as "photos shown",
           count(deleted_at) as hidden,
           rekognition_collection_id as collection
    from events left join photos on event_id = events.id
    group by events.id order by created_at`);
  paragraph(`  Rekognition holds ${counted(aws.rekognition.collections.size, "collection")}.`);
}

/** What Rekognition answered to each attempt at a collection. */
function attempts({ aws }: Scene, collection: string): string {
  return aws.calls
    .filter(({ needs }) => needs.some(({ resource }) => resource.endsWith(`/${collection}`)))
    .map(({ error }) => error?.replace("Exception", "") ?? "deleted")
    .join(", then ");
}

async function queues({ aws, stack }: Scene): Promise<string> {
  const waiting = await aws.sqs.bodies(stack.poller.queue);
  const dead = await aws.sqs.bodies(stack.deadLetterQueue);
  return `The queue now holds ${counted(waiting.length, "job")}, and the dead-letter queue ${dead.length}.`;
}

async function showFailedJobs({ sql }: Scene): Promise<void> {
  const jobs = await sql`select id, error from retention.jobs where status = 'failed' order by id`;
  for (const { id, error } of jobs) paragraph(`  Job ${id}: ${error}`);
}
