/** The policy language in plain JavaScript, over rows whose times are whole days ago. */
export function model({ rows, rule }) {
  const selected = (row) => !rule.where || row.live === true;
  const held = (row) =>
    (rule.keepPinned && row.pinned === true) || (rule.keepStarred && row.marks.includes(true));
  const rank = (row, counts) =>
    rows
      .filter((other) => other.age !== null && counts(other) && (!rule.grouped || other.group === row.group))
      .sort((a, b) => a.age - b.age || b.id - a.id)
      .indexOf(row);

  const hits = (row) => [
    ...(rule.after ? [row.age !== null && row.age >= rule.after] : []),
    ...(rule.at ? [row.expired === true] : []),
    ...(rule.beyondNewest
      ? [rank(row, (other) => selected(other) && !held(other)) >= rule.beyondNewest]
      : []),
  ];
  const isNewest = (row) => rule.keepNewest && (row.age === null || rank(row, selected) < rule.keepNewest);
  const expired = rows.filter(
    (row) =>
      selected(row) && (hits(row).length === 0 || hits(row).includes(true)) && !held(row) && !isNewest(row),
  );
  const takesFamily = ["all", "gradually", "related"].includes(rule.action);
  const chipsOf = (row) => row.pieces.flat();
  const isHeldBelow = (row) =>
    takesFamily
      ? rule.keepChips && chipsOf(row).some(({ pinned }) => pinned)
      : rule.action !== "set" && chipsOf(row).length > 0;
  const blocked = expired.filter(
    (row) => isHeldBelow(row) || (row.ordered && ["delete", "copy", "call"].includes(rule.action)),
  );
  const acted = expired.filter((row) => !blocked.includes(row));
  return { acted, blocked, chipsTaken: takesFamily ? acted.flatMap(chipsOf) : [] };
}
