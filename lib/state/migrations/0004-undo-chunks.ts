export const chunks: string[] = [
  `CREATE TABLE "retention"."undo_chunks" (
  "change_id" bigint NOT NULL,
  "position" integer NOT NULL,
  "roots" text[] NOT NULL,
  "before" text[] NOT NULL,
  "after" text[] NOT NULL,
  CONSTRAINT "undo_chunks_change_id_position_pk" PRIMARY KEY("change_id","position")
)`,
  `ALTER TABLE "retention"."undo_chunks" ADD CONSTRAINT "undo_chunks_change_id_undo_changes_id_fk" FOREIGN KEY ("change_id") REFERENCES "retention"."undo_changes"("id") ON DELETE cascade ON UPDATE no action`,
];
