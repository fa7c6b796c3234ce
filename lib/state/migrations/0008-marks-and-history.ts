export const marksAndHistory: string[] = [
  `CREATE TABLE "retention"."databases" (
  "identity" text PRIMARY KEY NOT NULL,
  "accepted_at" timestamp with time zone DEFAULT now() NOT NULL
)`,
  `ALTER TABLE "retention"."pauses" ADD COLUMN "table_name" text`,
  `CREATE TABLE "retention"."marks" (
	"policy" text NOT NULL,
	"kind" text NOT NULL,
	"subject" text NOT NULL,
	"digest" uuid NOT NULL,
	"container" text NOT NULL,
	"name" text NOT NULL,
	"run_id" uuid NOT NULL,
	"marked_at" timestamp with time zone DEFAULT now() NOT NULL,
	"due_at" timestamp with time zone NOT NULL,
	"times" integer DEFAULT 1 NOT NULL,
	"state" text,
	CONSTRAINT "marks_policy_kind_subject_digest_pk" PRIMARY KEY("policy","kind","subject","digest")
)`,
  `CREATE INDEX "marks_resources_index" ON "retention"."marks" USING btree ("digest") WHERE kind = 'resource'`,
  `CREATE TABLE "retention"."daily_totals" (
	"id" bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
	"day" date NOT NULL,
	"policy" text NOT NULL,
	"table_name" text,
	"deleted" bigint NOT NULL,
	"changed" bigint NOT NULL,
	"merged" boolean DEFAULT false NOT NULL
)`,
  `CREATE INDEX "daily_totals_unmerged_index" ON "retention"."daily_totals" USING btree ("id") WHERE not merged`,
  `CREATE TABLE "retention"."events" (
	"id" bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
	"at" timestamp with time zone DEFAULT now() NOT NULL,
	"kind" text NOT NULL,
	"policy" text NOT NULL,
	"run_id" uuid,
	"detail" text,
	"fingerprint" text
)`,
  `CREATE INDEX "events_policy_id_index" ON "retention"."events" USING btree ("policy","id")`,
];
