# An event-photo service with face search. When an event is over, its photos are hidden
# and its face collection is deleted. Event rows, face rows and stored objects stay.
version: 1
schedule: { cron: "0 3 * * *", timezone: Asia/Bangkok }

policies:
  expired-events:
    table: events
    age: created_at
    where: expires_at < now()
    expire: { after: 30 days }
    pace: { rowsPerRun: 10 }
    actions:
      - set: { deleted_at: now() }
        related: photos
      - deleteCollection: rekognition_collection_id
      - set: { rekognition_collection_id: null }

  # A guest finds their photos by a selfie. When they ask to be forgotten: pg-retention erase GUEST_ID
  erase-guest:
    table: guests
    onRequest: true
    keep: [{ where: on_legal_hold, reason: Legal hold }]
    actions:
      - deleteFaces: { collection: guests, face: rekognition_face_id }
        related: selfies
      - deleteObjects: { bucket: guest-selfies, key: object_key, prefix: selfies/, versions: all }
        related: selfies
      - { delete: {}, related: selfies }
      - { delete: {}, related: searches, join: { guest_id: id } }
      - { retain: Tax law, related: purchases }
      - set: { name: null, email: null, erased_at: now() }

  # A crash between creating a collection and its event leaves faces that no policy above can reach.
  stray-collections:
    orphans: { collections: event- }
    expire: { after: 7 days }
    actions: [delete]
