import { exampleSql } from "../../local/example.ts";
import { createDatabase } from "../support/database.ts";
import { examplePolicies, useStack } from "../support/stack.ts";

export const UNTOUCHED = { shown: 2, reference: true, collection: true };
export const FINISHED = { shown: 0, reference: false, collection: false };

/** The photo-events example, deployed, with ways to add an event and to see what has become of it. */
export function usePhotoEvents() {
  const scene = useStack(async () => ({
    ...(await createDatabase(exampleSql("photo-events", "schema.sql"))),
    options: { policies: examplePolicies("photo-events") },
  }));
  const idOf = (name) => scene.sql`md5(${name})::uuid`;

  /** Its collection has its name. */
  async function addEvent(
    name,
    { age = 40, expiresIn = -1, photos = 2, stamped = false, collection = true } = {},
  ) {
    const { sql, aws } = scene;
    await sql`
      insert into events (id, rekognition_collection_id, created_at, expires_at)
      values (${idOf(name)}, ${collection ? name : null},
              now() - ${age} * interval '1 day', now() + ${expiresIn} * interval '1 day')`;
    await sql`
      with added as (
        insert into photos (event_id, object_key, deleted_at)
        select ${idOf(name)}, ${name} || n, case when ${stamped} then timestamptz '2020-01-01Z' end
        from generate_series(1, ${photos}::int) as n returning id
      )
      insert into faces (photo_id, rekognition_face_id) select id, id from added`;
    if (collection) aws.rekognition.createCollection(name);
  }

  async function stateOf(name) {
    const [row] = await scene.sql`
      select (select count(*)::int from photos where event_id = events.id and deleted_at is null) as shown,
             rekognition_collection_id is not null as reference
      from events where id = ${idOf(name)}`;
    return { ...row, collection: scene.aws.rekognition.collections.has(name) };
  }

  async function loggedRows() {
    const [{ rows }] = await scene.sql`select coalesce(sum(rows), 0)::int as rows from retention.cleanup_log`;
    return rows;
  }

  return { scene, addEvent, stateOf, idOf, loggedRows };
}
