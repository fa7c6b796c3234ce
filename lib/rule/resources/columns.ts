import { type SQL, sql } from "drizzle-orm";
import { handlerOf, resourceNamesOf } from "../../policy/action.ts";
import type { Action, Reference, ResourceName } from "../../policy/types.ts";
import { type Column, displayName, type Table } from "../../postgres/catalog/catalog.ts";
import { aliased, cast, column, fragment, text } from "../../postgres/sql.ts";
import { BindError, type Binder, columnOf, findColumn, typeOf } from "../binder.ts";
import { bindJoin } from "../join.ts";
import { columnsOn } from "../pairs.ts";
import { type DatabaseStep, type Join, needsToLock, type OutsideStep } from "../rule.ts";
import { recordOf } from "./records.ts";
import type { Service } from "./service.ts";

/** A `ResourceName` that has been resolved against the catalog. */
export interface ResourceColumn extends Pick<ResourceName, "store" | "folders" | "scheme" | "urls"> {
  /** The table of the policy that declares it. */
  table: Table;
  /** Where the names are in a related table. */
  join?: Join;
  value: SQL;
  /** Of `value`, by its catalog name. */
  type: string;
  /** As the file has it: a column's name, or SQL. */
  written: string;
  column?: Column;
  /** Values that rows are given without an upload, such as the column's default. What they name is never deleted. */
  constants?: SQL[];
  /** Each name is a record of the row itself. */
  isRecord?: boolean;
  container: SQL;
  writtenContainer: string;
  /** Where another policy declares it. With `needsOwner`, only rows that are joined to one of its own count. */
  other?: { needsOwner: boolean };
}

export async function bindOutside(
  binder: Binder,
  action: Action,
  earlier: DatabaseStep[],
  service: Service,
): Promise<OutsideStep> {
  const own = binder.table;
  if (own.key.length === 0) {
    throw new BindError(
      `${action.kind} needs a primary key on "${displayName(own)}", to find each row again.`,
    );
  }
  const columns = await bindResourceColumns(binder, action);
  const { join, store = "" } = columns[0] ?? {};
  const holder = join?.table ?? own;
  for (const { related, writes = {} } of earlier) {
    const side = !related ? "ours" : related.join.table === holder ? "theirs" : undefined;
    const cut = side && Object.keys(writes).find((name) => columnsOn(side, join?.pairs ?? []).includes(name));
    if (cut)
      throw new BindError(
        `an earlier action sets "${cut}", by which ${action.kind} finds its rows. Swap them.`,
      );
  }
  const waits = binder.policy.undo !== undefined && handlerOf(action) === undefined;
  return { role: "outside", action, join, store, columns, service, waits, needs: needsToLock(holder) };
}

export async function bindResourceColumns(binder: Binder, action: Action): Promise<ResourceColumn[]> {
  const join =
    action.related && (await bindJoin(binder, action.related, { sparesKept: true, sparesRetained: true }));
  const inEither = (reference: Reference) =>
    bindValue(
      binder,
      reference,
      join && "column" in reference && !columnOf(join.table, reference.column) ? undefined : join,
    );
  const columns: ResourceColumn[] = [];
  for (const { reference, inEitherTable, container, ...rest } of resourceNamesOf(action)) {
    const bound =
      "row" in reference
        ? bindRecord(binder, action, rest.store, reference.row, join)
        : await (inEitherTable ? inEither(reference) : bindValue(binder, reference, join));
    columns.push({
      ...rest,
      ...bound,
      table: binder.table,
      writtenContainer: JSON.stringify(container),
      container: "name" in container ? text(container.name) : sql`${(await inEither(container)).value}::text`,
    });
  }
  return columns;
}

/** No row of another action can stand in for this one's call, so its records are in a store of their own. */
function bindRecord(
  { table, policy }: Binder,
  action: Action,
  store: string,
  wanted: string[],
  join?: Join,
): Omit<ResourceColumn, "table" | "container" | "writtenContainer"> {
  const { value, written } = recordOf(join?.table ?? table, join?.alias ?? table.name, wanted);
  const own = `${store} ${policy.actions.indexOf(action)} ${table.oid} ${written}`;
  return { store: own, join, value, type: "text", written, isRecord: true };
}

async function bindValue(
  binder: Binder,
  reference: Reference,
  join?: Join,
): Promise<Pick<ResourceColumn, "join" | "value" | "type" | "written" | "column" | "constants">> {
  const own = binder.table;
  if ("column" in reference) {
    const found = findColumn(join?.table ?? own, reference.column);
    const value = column(join?.alias ?? own.name, found.name);
    const constants = isConstant(found.default) ? [cast(fragment(found.default), found.type)] : [];
    return { join, value, type: found.baseType, written: found.name, column: found, constants };
  }
  const scope: SQL = join ? sql`${aliased(own)}, ${aliased(join.table, join.alias)}` : aliased(own);
  const value = fragment(reference.sql);
  return { join, value, type: (await typeOf(binder, scope, value)) ?? "text", written: reference.sql };
}

/** It calls no function, so it gives the same value each time. */
const isConstant = (expression: string | null): expression is string =>
  expression !== null && !/\w\(/.test(expression.replace(/'(?:[^']|'')*'|::[\w ]+\([\d,]+\)/g, ""));
