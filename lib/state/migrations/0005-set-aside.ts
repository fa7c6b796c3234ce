export const aside: string[] = [
  `CREATE TABLE "retention"."set_aside" (
  "id" bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY (sequence name "retention"."set_aside_id_seq" INCREMENT BY 1 MINVALUE 1 MAXVALUE 9223372036854775807 START WITH 1 CACHE 1),
  "run_id" uuid NOT NULL,
  "policy" text NOT NULL,
  "origin" jsonb NOT NULL,
  "rows" bigint NOT NULL,
  "set_aside_at" timestamp with time zone DEFAULT now() NOT NULL,
  "expires_at" timestamp with time zone,
  "awaits_archive" boolean NOT NULL
)`,
];
