export const erasures: string[] = [
  `CREATE TABLE "retention"."erasures" (
  "id" uuid PRIMARY KEY NOT NULL,
  "policy" text NOT NULL,
  "subject" text NOT NULL,
  "key" text NOT NULL,
  "status" text DEFAULT 'incomplete' NOT NULL,
  "runs" uuid[] DEFAULT '{}' NOT NULL,
  "counts" jsonb DEFAULT '{}' NOT NULL,
  "findings" jsonb,
  "requested_at" timestamp with time zone DEFAULT now() NOT NULL,
  "completed_at" timestamp with time zone
)`,
  `CREATE TABLE "retention"."erasure_marks" (
  "request_id" uuid NOT NULL,
  "mark" text NOT NULL,
  "digest" uuid NOT NULL,
  "keys" jsonb NOT NULL,
  CONSTRAINT "erasure_marks_request_id_mark_digest_pk" PRIMARY KEY("request_id","mark","digest")
)`,
  `CREATE UNIQUE INDEX "erasures_open_index" ON "retention"."erasures" USING btree ("policy","subject","key") WHERE status in ('incomplete', 'held')`,
  `CREATE INDEX "erasures_key_index" ON "retention"."erasures" USING btree ("key")`,
];
