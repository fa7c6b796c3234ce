create table events (
  id uuid primary key default gen_random_uuid(),
  rekognition_collection_id text,
  created_at timestamptz not null default now(),
  expires_at timestamptz not null
);
create index on events (created_at);
create index on events (rekognition_collection_id);

create table photos (
  id uuid primary key default gen_random_uuid(),
  event_id uuid not null references events on delete restrict,
  object_key text not null,
  deleted_at timestamptz
);
create index on photos (event_id);

create table faces (
  id uuid primary key default gen_random_uuid(),
  photo_id uuid not null references photos on delete restrict,
  rekognition_face_id text not null
);
create index on faces (photo_id);
