export const runDetails: string[] = [
  `ALTER TABLE "retention"."run_policies" ADD COLUMN "details" jsonb DEFAULT '{}' NOT NULL`,
];
