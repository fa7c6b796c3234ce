import { printable } from "../../core/words.ts";
import { flowScalar } from "../../policy/scalar.ts";
import type { LocalZone } from "../../postgres/catalog/timezone.ts";
import { ianaNameOf } from "../../postgres/catalog/timezone.ts";
import type { Guess } from "./guesses.ts";

export interface Draft extends Guess {
  name: string;
  table: string;
}

const HEADER = `# yaml-language-server: $schema=./node_modules/pg-retention/retention.schema.json
#
# A row expires when it matches \`where\`, an \`expire\` rule hits, and no \`keep\` rule holds.
# Nothing happens until a policy has \`enabled: true\`. Then:
#
#   pg-retention check   validates this file against the database
#   pg-retention plan    shows what a run would do
#   pg-retention run     does it

version: 1

# When a deployed stack or \`run --due\` runs, and when \`status\` expects a run.
schedule: { cron: "0 3 * * *", timezone: UTC }
`;

const NO_POLICIES = "policies: {} # remove the {} when you add one\n";

const EXAMPLE = `
# More of the language, to copy and adapt:
#
#  old-orders:
#    table: orders
#    where: status = 'cancelled'
#    age: created_at
#    expire: { after: 90 days }
#    keep:
#      - where: legal_hold        # never while this is true
#      - related: invoices        # never while an invoice points to it
#    actions: [delete]
#    undo: 7 days
`;

export function templateText(drafts: Draft[], zone?: LocalZone): string {
  const timezone = zone
    ? "\n# The zone of timestamps and dates that have none. If the application stores UTC in them, write UTC.\n" +
      `timezone: ${ianaNameOf(zone) ?? "UTC"}\n`
    : "";
  const policies = drafts.length > 0 ? `policies:\n${drafts.map(policyText).join("\n")}` : NO_POLICIES;
  return `${HEADER}${timezone}\n${policies}${EXAMPLE}`;
}

function policyText({ name, table, column, otherColumns, after, reason }: Draft): string {
  const moment = column.unit
    ? `{ column: ${flowScalar(column.name)}, unit: ${column.unit} }`
    : flowScalar(column.name);
  const lines = [
    ...reason.split(/(?<=\.) /).map((sentence) => `# ${printable(sentence)}`),
    "enabled: false",
    `table: ${flowScalar(table)}`,
    otherColumns.length > 0 &&
      `# Other time columns: ${otherColumns.map((other) => flowScalar(other.name)).join(", ")}`,
    column.zoneless &&
      `# It has no time zone. If it is in another than the file's, or UTC, write { column: ${flowScalar(column.name)}, timezone: Europe/Paris }`,
    after && `age: ${moment}`,
    after ? `expire: { after: ${after} } # a guess` : `expire: { at: ${moment} }`,
    "actions: [delete]",
    "undo: 7 days # keeps a copy of each row for so long, for `pg-retention restore`",
  ];
  return `  ${flowScalar(name)}:\n${lines.flatMap((line) => (line ? [`    ${line}\n`] : [])).join("")}`;
}
