-- Ten events. Seven have expired, of which six have work left; three are live.
with sample (name, age_in_days, expires_in_days, has_collection, photos, stamped) as (
  values
    -- Expired, and untouched so far.
    ('wedding',    90, -60, true,  120, false),
    ('marathon',   75, -45, true,  300, false),
    ('graduation', 60, -30, true,   80, false),
    -- Expired, with only the collection left.
    ('concert',    55, -25, true,   40, true),
    ('rained-off', 50, -20, true,    0, false),
    -- Expired, with only the photos left.
    ('reunion',    45, -15, false,  25, false),
    -- Expired and finished.
    ('gala',      120, -90, false,  60, true),
    -- Live: old but extended, over but recent, and new.
    ('festival',   70,  20, true,  150, false),
    ('birthday',   10,  -3, true,   30, false),
    ('conference',  2,  28, true,   45, false)
),
new_events as (
  insert into events (id, rekognition_collection_id, created_at, expires_at)
  select md5(name)::uuid,
         case when has_collection then 'event-' || name end,
         now() - age_in_days * interval '1 day',
         now() + expires_in_days * interval '1 day'
  from sample
)
insert into photos (event_id, object_key, deleted_at)
select md5(name)::uuid, format('events/%s/%s.jpg', name, n), case when stamped then now() - interval '7 days' end
from sample, generate_series(1, photos) as n;

insert into faces (photo_id, rekognition_face_id)
select id, md5(object_key)::uuid from photos;

-- Three guests, each with a selfie, a few searches and a purchase. Chai's records are under a legal hold.
insert into guests (id, name, email, on_legal_hold)
select md5(name)::uuid, name, lower(name) || '@example.com', name = 'Chai'
from unnest(array['Anong', 'Ben', 'Chai']) as name;

insert into selfies (guest_id, object_key, rekognition_face_id)
select id, format('selfies/%s.jpg', id), md5(email)::uuid from guests;

insert into searches (guest_id, ip)
select id, '192.0.2.0'::inet + length(name) from guests, generate_series(1, length(name));

insert into purchases (guest_id, cents) select id, 900 from guests;

analyze events, photos, faces, guests, selfies, searches, purchases;
