/** Moves time on to when every undo has ended, which is what the next run then finds. */
export const endUndo = (sql) =>
  sql.unsafe(`
    update retention.undo_changes set expires_at = now() - interval '1 minute' where expires_at is not null;
    update retention.set_aside set expires_at = now() - interval '1 minute' where expires_at is not null;
    update retention.marks set due_at = now() - interval '1 minute' where kind = 'resource'`);

/** Makes every mark so much older. */
export const ageMarks = (sql, interval: string) =>
  sql`update retention.marks set marked_at = marked_at - ${interval}::interval, due_at = due_at - ${interval}::interval`;
