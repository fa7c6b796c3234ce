import { isDeepStrictEqual } from "node:util";
import { sql } from "drizzle-orm";
import { isArchivedIn, traitsOf } from "../../policy/action.ts";
import type { Action } from "../../policy/types.ts";
import { displayName, overlaps } from "../../postgres/catalog/catalog.ts";
import { RowFault } from "../../postgres/client/errors.ts";
import { ALWAYS, aliased, column } from "../../postgres/sql.ts";
import { BindError, type Binder } from "../../rule/binder.ts";
import { below, deletes, type Family, restricts } from "../../rule/family/links.ts";
import { readDeleted } from "../../rule/family/read.ts";
import { isWatched, readDoomed } from "../../rule/family/watch.ts";
import { bindJoin } from "../../rule/join.ts";
import type { GroupSet } from "../../rule/rule.ts";
import { type DatabaseStep, isRecorded, type Need, needsToLock } from "../../rule/rule.ts";
import { type Homes, readHomes, recordDeletion, sweptDeletion } from "../../saved/record-deletion.ts";
import type { DeleteDetails } from "./index.ts";
import type { RecordedDeletion } from "./on-record.ts";
import { deletionOnRecord } from "./on-record.ts";
import { alongWithOf, guestsOf } from "./referred.ts";
import { deletionOf } from "./statement.ts";

export async function bind(
  binder: Binder,
  action: Action & DeleteDetails,
  earlier: DatabaseStep[],
): Promise<DatabaseStep | undefined> {
  const { table, catalog, policy } = binder;
  const guests = await guestsOf(binder);
  const { host } = guests.find((guest) => guest.action === action) ?? {};
  if (host && (action.gradually || action.partitions || !isDeepStrictEqual(action.if, host.if)))
    throw new BindError(
      "these rows go with those that refer to them, so this takes no gradually or partitions, and the same if as that delete.",
    );
  if (host) return undefined;

  const along = await alongWithOf(binder, action);
  const { all: isAll, tables: alongWith } = along;
  const join = action.related && (await bindJoin(binder, action.related, { sparesRetained: true }));
  if (
    policy.actions
      .slice(0, policy.actions.indexOf(action))
      .some((each) => traitsOf(each).role === "remove" && !each.related)
  )
    throw new BindError(
      "this comes after delete, when the row is gone. Only a row that the family refers to can go then.",
    );
  const family = await readDeleted(
    binder,
    earlier.length,
    along,
    join,
    guests.filter((guest) => guest.host === action),
  );
  const stranger = alongWith.find(
    (each) => !family.links.some((link) => deletes(link) && overlaps(link.child, each)),
  );
  if (stranger) {
    throw new BindError(
      `no chain of foreign keys leads from "${displayName(stranger)}" to "${displayName(join?.table ?? table)}". ` +
        `List the tables between them in "with" too, or declare a link that has no key as a belongsTo under "tables".`,
    );
  }
  if (action.gradually && table.key.length === 0) {
    throw new BindError(`gradually needs a primary key on "${displayName(table)}", to find each row again.`);
  }

  const step = stepFor(action, family, await readHomes(catalog, family), isArchivedIn(binder.policy, action));
  const isOther = sql`(${column(join?.alias ?? "", "tableoid")}, ${column(join?.alias ?? "", "ctid")}) <> (${column(table.name, "tableoid")}, ${column(table.name, "ctid")})`;
  return {
    ...step,
    takesAll: isAll,
    alongWith: action.with,
    dropsPartitions: action.partitions === "drop",
    ...(join && {
      pending: undefined,
      deletesRelated: { join, pending: overlaps(join.table, table) ? isOther : ALWAYS },
    }),
    ...(action.gradually && {
      needs: [table, ...family.links.filter(deletes).map(({ child }) => child)].flatMap((each): Need[] => [
        ...needsToLock(each),
        ...(each === table && join ? [] : [{ table: each, privilege: "DELETE" as const }]),
      ]),
    }),
  };
}

function stepFor(
  action: Action & DeleteDetails,
  family: Family,
  homes: Homes,
  isArchived: boolean,
): DatabaseStep {
  const { root, links } = family;
  const takesRoot = !action.related;
  const { statement, run, isPlain, mustLock, needs } = deletionOf(family, takesRoot);
  const onRecord = takesRoot ? deletionOnRecord(family, isArchived) : undefined;
  const recording = (groupSet: GroupSet): RecordedDeletion | undefined =>
    isRecorded(groupSet) && !isWatched(groupSet) ? onRecord : undefined;
  const kept = (): RowFault => new RowFault("a trigger or rule kept the row from being deleted");
  return {
    role: "remove",
    action,
    family,
    mustLock,
    recordsItself: onRecord !== undefined,
    isArchived,
    pending: ALWAYS,
    needs: [...(takesRoot ? [{ table: root, privilege: "DELETE" as const }] : []), ...needs],
    sweep:
      isPlain && !root.intercepts.delete && !(action.gradually && links.some(deletes))
        ? (using, where) =>
            sql`delete from ${aliased(root)}${using ? sql`\nusing ${using}` : sql``}\nwhere ${where}`
        : undefined,
    sweptChange:
      links.every(restricts) && homes.get(root)?.length === 1 && !action.gradually
        ? sweptDeletion(root, isArchived)
        : undefined,
    apart:
      action.gradually &&
      ((link) =>
        stepFor(
          { ...action, related: undefined },
          { root: link.child, links: below(links, link) },
          homes,
          isArchived,
        )),
    statement: (groupSet, rows) =>
      recording(groupSet)?.statement(rows, sql`unnest(:keys) with ordinality as _keys (_key, _root)`) ??
      statement(rows),

    async apply(claim, { undo }) {
      const { groupSet, size } = claim;
      const counted = await recording(groupSet)?.run(claim, undo);
      if (counted && counted.own < size) throw kept();
      if (counted) return { doomed: { rows: counted.others, parents: [] } };

      const recorded = undo && (await recordDeletion(claim, family, takesRoot, homes, undo, isArchived));
      const mustCount = isWatched(groupSet) || (!recorded && isRecorded(groupSet));
      const doomed = mustCount
        ? await readDoomed(claim, family, takesRoot)
        : recorded && { rows: recorded, parents: [] };
      // Otherwise a row that stays would get a tombstone, or lose its files.
      if ((await run(claim)) < size && takesRoot) throw kept();
      return { doomed };
    },
  };
}
