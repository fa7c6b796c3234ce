export const marksAndHistory: string[] = [
  `CREATE TABLE "retention"."databases" (
  "identity" text PRIMARY KEY NOT NULL,
  "accepted_at" timestamp with time zone DEFAULT now() NOT NULL
)`,
  `ALTER TABLE "retention"."pauses" ADD COLUMN "table_name" text`,
];
