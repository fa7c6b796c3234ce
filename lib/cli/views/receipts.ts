import type { Receipt, ReceiptStatus } from "../../core/receipts.ts";
import { isOpenStatus } from "../../core/receipts.ts";
import type { Hint } from "../hints.ts";
import { type Line, prose, type Style, styled } from "../text.ts";
import { command, field, paragraphs, table } from "./layout.ts";
import { heading } from "./policy.ts";
import { count, moment, number } from "./words.ts";

const STYLES: Record<ReceiptStatus, Style> = {
  complete: "green",
  held: "yellow",
  incomplete: "red",
  "not-found": "red",
};

/** More than this many are listed a line each. */
const MOST_IN_FULL = 5;

export function receiptsView(receipts: Receipt[], hint: Hint): Line[] {
  if (receipts.length === 0) return [[prose("There are no such receipts.")]];
  if (receipts.length <= MOST_IN_FULL) return paragraphs(...receipts.map((each) => receiptView(each, hint)));
  const body = receipts.map(({ id, policy, key, status, requestedAt }) => [
    id,
    policy,
    key,
    styled(STYLES[status], status),
    moment(requestedAt),
  ]);
  return paragraphs(table(["receipt", "policy", "key", "status", "requested"], body), [
    [prose("To see one in full:")],
    ["  ", command(hint("receipts", "--key", "KEY"))],
  ]);
}

function receiptView(receipt: Receipt, hint: Hint): Line[] {
  const { id, policy, key, status, requestedAt, completedAt, tables, causes, copies, archives } = receipt;
  const { deleted, gone, spared, reason } = receipt.resources;
  const outside = [
    ...(deleted + gone > 0
      ? [`${number(deleted)} deleted${gone > 0 ? `, ${number(gone)} already gone` : ""}`]
      : []),
    ...(spared > 0 ? [`${number(spared)} spared: ${reason}`] : []),
  ];
  const body = tables.map((each) => [
    each.table,
    ...[each.deleted, each.changed, each.retained].map((rows) => (rows > 0 ? number(rows) : "-")),
    each.reason ?? "",
  ]);
  const again = [
    "Every full run tries again. To do that now:",
    command(hint("erase", "--policy", policy, key)),
  ];
  return [
    heading(`${policy} ${key}`, status, STYLES[status]),
    ...field("receipt", [id]),
    ...field("requested", [moment(requestedAt)]),
    ...field("completed", completedAt ? [moment(completedAt)] : []),
    ...field(
      "cause",
      status === "not-found"
        ? ["No table and none of our records has this key. The request is closed."]
        : causes,
      "yellow",
    ),
    ...field("outside", outside),
    ...field("copies", copies > 0 ? [`${count(copies, "row")} erased from the retention schema`] : []),
    ...field(
      "archives",
      archives.map((archive) => `${archive} may still hold rows, and is not changed`),
      "yellow",
    ),
    ...field(
      "views",
      receipt.materializedViews.map((view) => `${view} may hold rows until it is refreshed`),
      "yellow",
    ),
    ...field("open", isOpenStatus(status) ? again : []),
    ...(body.length > 0
      ? [
          "",
          ...table(["table", "deleted", "changed", "retained", "reason"], body, [
            "deleted",
            "changed",
            "retained",
          ]),
        ]
      : []),
  ];
}
