/** The triggers that applications have. Those that get in the way do so only for rows that are `touchy`. */
export const TRIGGERS = {
  refuses: {
    when: "before delete",
    body: () => "if old.touchy then raise exception 'legal hold'; end if; return old;",
  },
  "refuses at commit": {
    when: "after delete",
    isDeferred: true,
    body: () => "if old.touchy then raise exception 'legal hold'; end if; return null;",
  },
  skips: {
    when: "before delete",
    body: () => "if old.touchy then return null; end if; return old;",
  },
  "rewrites a delete": {
    when: "before delete",
    body: ({ table }) =>
      `if not old.touchy then return old; end if; update ${table} set note = 'trashed' where uid = old.uid; return null;`,
  },
  "rewrites an update": {
    when: "before update",
    body: () => "if old.touchy then new.note = old.note; end if; return new;",
  },
  counts: {
    when: "after delete",
    needsLink: true,
    body: (_trigger, { parent, join }) => {
      const [ours, theirs] = [Object.keys(join).map((column) => `old.${column}`), Object.values(join)];
      return `update ${parent} set lost = lost + 1 where (${theirs}) = (${ours}); return null;`;
    },
  },
  "keeps history": {
    when: "after delete or update",
    writesHistory: true,
    body: ({ table }) =>
      `insert into history (source, source_uid) values ('${table}', old.uid); return null;`,
  },
  "keeps history at commit": {
    when: "after delete",
    isDeferred: true,
    writesHistory: true,
    body: ({ table }) =>
      `insert into history (source, source_uid) values ('${table}', old.uid); return null;`,
  },
};

function create(name: string, table: string, { when, isDeferred = false }, body: string) {
  const [kind, timing] = isDeferred ? ["constraint trigger", "initially deferred"] : ["trigger", ""];
  return [
    `create function ${name}() returns trigger language plpgsql as $$ begin ${body} end $$`,
    `create ${kind} ${name} ${when} on ${table} ${timing} for each row execute function ${name}()`,
  ];
}

export function triggerSql({ links }, trigger) {
  const { name, table, kind, isDisabled } = trigger;
  const link = links.find((each) => each.name === trigger.link);
  return [
    ...create(name, table, TRIGGERS[kind], TRIGGERS[kind].body(trigger, link)),
    ...(isDisabled ? [`alter table ${table} disable trigger ${name}`] : []),
  ];
}

/** A cascade that the application has written by hand, of which the catalog says nothing. */
export function cascadingTriggerSql({ name, child, parent, join }) {
  const [ours, theirs] = [Object.keys(join), Object.values(join).map((column) => `old.${column}`)];
  const body = `delete from ${child} where (${ours}) = (${theirs}); return null;`;
  return create(name, parent, { when: "after delete" }, body);
}
