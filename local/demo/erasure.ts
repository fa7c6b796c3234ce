import { main } from "../../lib/cli/main.ts";
import { counted, fire, paragraph, type Scene, say, table } from "./story.ts";

const BUCKET = "guest-selfies";
const COLLECTION = "guests";

/** Two guests of photo-events ask to be forgotten. */
export async function eraseGuests(scene: Scene): Promise<void> {
  const { sql, aws, stack } = scene;
  const selfies = await sql<{ guest: string; name: string; key: string; face: string }[]>`
    select guest_id as guest, name, object_key as key, rekognition_face_id as face
    from selfies join guests on guests.id = guest_id order by name`;
  aws.s3.createBucket(BUCKET, { versioned: true }).put(...selfies.flatMap(({ key }) => [key, key]));
  aws.rekognition.createCollection(
    COLLECTION,
    selfies.map(({ face }) => face),
  );
  const asking = selfies.filter(({ name }) => name !== "Ben");

  paragraph("Guests find their photos by a selfie, which lies in S3 and as a face in Rekognition:");
  await showGuests(scene);

  for (const { face } of asking) aws.rekognition.associated.add(face);
  paragraph("Anong and Chai ask to be forgotten, and the application passes that on. Chai is under a legal");
  say("hold, and Rekognition still ties Anong's face to a user.");
  const request = { command: "erase", keys: asking.map(({ guest }) => guest) };
  await stack.producer.invoke(request, { alias: "erasure" });
  await stack.poller.drain();
  await showReceipts(scene, "--open");

  aws.rekognition.associated.clear();
  paragraph(
    `Somebody deletes that user. The next night the producer queues ${counted(await fire(scene), "job")}: one a request, and the listing.`,
  );
  await stack.poller.drain();
  await showReceipts(scene, "--key", asking[0]?.guest ?? "");
  await showGuests(scene);
}

async function showReceipts({ stack }: Scene, ...flags: string[]): Promise<void> {
  paragraph(`$ pg-retention receipts ${flags.join(" ")} --function PRODUCER\n`);
  const { stdout, stderr, env } = process;
  const terminal = { stdout, stderr, env, catchInterrupt: () => new AbortController().signal };
  const code = await main(["receipts", ...flags, "--function", stack.producer.name], terminal);
  if (code !== 0) throw new Error("The receipts could not be read.");
}

async function showGuests({ sql, aws }: Scene): Promise<void> {
  await table(sql`
    select left(id::text, 8) as guest, name, email,
           (select count(*) from selfies where guest_id = guests.id) as selfies,
           (select count(*) from searches where guest_id = guests.id) as searches,
           (select count(*) from purchases where guest_id = guests.id) as purchases
    from guests order by name nulls first`);
  const versions = aws.s3.buckets.get(BUCKET)?.versions().length ?? 0;
  const faces = aws.rekognition.collections.get(COLLECTION)?.size ?? 0;
  paragraph(
    `  S3 holds ${counted(versions, "version")} of selfies, and Rekognition ${counted(faces, "face")}.`,
  );
}
