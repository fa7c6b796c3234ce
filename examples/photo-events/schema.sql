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

create table guests (
  id uuid primary key default gen_random_uuid(),
  name text,
  email text,
  on_legal_hold boolean not null default false,
  erased_at timestamptz
);

create table selfies (
  id uuid primary key default gen_random_uuid(),
  guest_id uuid not null references guests,
  object_key text not null,
  rekognition_face_id text not null
);
create index on selfies (guest_id);
create index on selfies (object_key);
create index on selfies (rekognition_face_id);

-- A log, and so without foreign keys.
create table searches (
  id uuid primary key default gen_random_uuid(),
  guest_id uuid not null,
  ip inet not null
);
create index on searches (guest_id);

create table purchases (
  id uuid primary key default gen_random_uuid(),
  guest_id uuid not null references guests,
  cents integer not null
);
create index on purchases (guest_id);
