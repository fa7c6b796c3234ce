export const partial: string[] = [
  `CREATE TABLE "retention"."partial_rows" (
  "id" bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY (sequence name "retention"."partial_rows_id_seq" INCREMENT BY 1 MINVALUE 1 MAXVALUE 9223372036854775807 START WITH 1 CACHE 1),
  "policy" text NOT NULL,
  "subject" text NOT NULL,
  "key" text NOT NULL,
  "run_id" uuid NOT NULL,
  "begun" boolean NOT NULL,
  CONSTRAINT "partial_rows_policy_subject_key_unique" UNIQUE("policy","subject","key")
)`,
  `CREATE TABLE "retention"."partial_resources" (
  "row_id" bigint NOT NULL,
  "digest" uuid NOT NULL,
  "step" text NOT NULL,
  "container" text NOT NULL,
  "name" text NOT NULL,
  "state" text NOT NULL,
  CONSTRAINT "partial_resources_row_id_digest_pk" PRIMARY KEY("row_id","digest")
)`,
  `CREATE INDEX "partial_resources_due_index" ON "retention"."partial_resources" USING btree ("row_id","step","container") WHERE state in ('due', 'again')`,
];
