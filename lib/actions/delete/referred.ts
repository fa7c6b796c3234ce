import { traitsOf } from "../../policy/action.ts";
import type { Action } from "../../policy/types.ts";
import type { Table } from "../../postgres/catalog/catalog.ts";
import { overlaps } from "../../postgres/catalog/catalog.ts";
import type { Binder } from "../../rule/binder.ts";
import { BindError, findTable, oidNamed } from "../../rule/binder.ts";
import type { Graph } from "../../rule/family/graph.ts";
import type { AlongWith, Referred } from "../../rule/family/read.ts";
import { bindJoin } from "../../rule/join.ts";
import type { DeleteDetails } from "./index.ts";

/*
 * A row that the family refers to, such as an avatar or a blob, can go only after the rows that refer to it. So its delete
 * gets no step. It becomes one more link of the delete that takes those rows, whatever the order of the two actions.
 */

type Delete = Action & DeleteDetails;

export interface Guest extends Referred {
  action: Delete;
  /** The delete whose family it joins. */
  host: Action;
}

export async function alongWithOf({ catalog }: Binder, action: Delete): Promise<AlongWith> {
  const tables: Table[] = [];
  for (const each of action.with) tables.push(await findTable(catalog, each));
  return { all: action.withAll === true, tables };
}

/** Each of a policy's deletes asks, and each binding of a policy has a graph of its own. */
const known = new WeakMap<Graph, Promise<Guest[]>>();

export function guestsOf(binder: Binder): Promise<Guest[]> {
  const guests = known.get(binder.graph) ?? readGuests(binder);
  known.set(binder.graph, guests);
  return guests;
}

async function readGuests(binder: Binder): Promise<Guest[]> {
  const deletions = binder.policy.actions.filter(
    (action): action is Delete => traitsOf(action).role === "remove",
  );
  const guests: Guest[] = [];
  for (const action of deletions.length > 1 ? deletions : []) {
    try {
      const whole = action.related && (await bindJoin(binder, action.related, { sparesRetained: true }));
      const join = whole?.through?.last ?? whole;
      if (!join?.isUpward || overlaps(join.table, binder.table)) continue;

      const takesReferrers = (each: Delete): boolean =>
        whole?.through !== undefined && oidNamed(binder.catalog, each.related?.table ?? "") === join.own.oid;
      const host = deletions.find(takesReferrers) ?? deletions.find(({ related }) => !related);
      if (host) guests.push({ action, join, alongWith: await alongWithOf(binder, action), host });
    } catch (error) {
      // The action reports that itself, on its own line.
      if (!(error instanceof BindError)) throw error;
    }
  }
  // A guest's own guests join the same family, after it.
  const topOf = (host: Action, depth = 0): Action => {
    const guest = guests.find(({ action }) => action === host);
    return guest && depth < guests.length ? topOf(guest.host, depth + 1) : host;
  };
  const depthOf = ({ action }: Guest): number => action.related?.through?.length ?? 0;
  return guests
    .map((guest) => ({ ...guest, host: topOf(guest.host) }))
    .sort((a, b) => depthOf(a) - depthOf(b));
}
