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
