export const archives: string[] = [
  `CREATE TABLE "retention"."archive_files" (
  "id" uuid PRIMARY KEY NOT NULL,
  "policy" text NOT NULL,
  "name" text NOT NULL,
  "change" jsonb NOT NULL,
  "job_id" bigint NOT NULL,
  "uploads" integer DEFAULT 0 NOT NULL,
  "uploads_version" text,
  "uploads_end_at" timestamp with time zone DEFAULT now() NOT NULL
)`,
  `CREATE TABLE "retention"."archives" (
  "location" text NOT NULL,
  "schema" text NOT NULL,
  "table" text NOT NULL,
  CONSTRAINT "archives_location_schema_table_pk" PRIMARY KEY("location","schema","table")
)`,
  `ALTER TABLE "retention"."undo_changes" ALTER COLUMN "expires_at" DROP NOT NULL`,
  `ALTER TABLE "retention"."undo_changes" ADD COLUMN "file_id" uuid`,
];
