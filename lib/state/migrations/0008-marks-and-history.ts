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

/** The log has each policy's own rows by day. A run's record has those of other tables, and says whether its own were deleted. */
export const historyFromLog: string[] = [
  `INSERT INTO "retention"."daily_totals" ("day", "policy", "table_name", "deleted", "changed", "merged")
SELECT day, policy, table_name, sum(deleted), sum(changed), true FROM (
  SELECT (log.logged_at AT TIME ZONE 'UTC')::date AS day, log.policy, NULL AS table_name,
    CASE WHEN stays THEN 0 ELSE log.rows END AS deleted, CASE WHEN stays THEN log.rows ELSE 0 END AS changed
  FROM "retention"."cleanup_log" AS log JOIN "retention"."run_policies" AS part USING (run_id, policy),
    LATERAL (SELECT part.details -> 'rowSizes' IS NOT NULL AND part.details -> 'rowSizes' -> 'rows' IS NULL) AS own (stays)
  WHERE log.rows > 0
  UNION ALL
  SELECT (started_at AT TIME ZONE 'UTC')::date, policy, substr(key, 7), value::bigint, 0
  FROM "retention"."run_policies", jsonb_each_text(details -> 'counts') WHERE key LIKE 'table %' AND value <> '0'
) AS known GROUP BY 1, 2, 3`,
  `INSERT INTO "retention"."events" ("at", "kind", "policy", "run_id", "detail")
SELECT started_at, 'approval', policy, run_id, NULL FROM "retention"."run_policies" WHERE details ->> 'guard' IN ('approved', 'lifted')
UNION ALL SELECT paused_at, 'pause', policy, NULL, reason FROM "retention"."pauses"`,
];
