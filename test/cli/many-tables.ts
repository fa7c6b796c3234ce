const child = (n) =>
  `create table t${n} (id int primary key, parent int references t${Math.floor((n - 1) / 4)}); insert into t${n} values (1, 1)`;

/** `t0` to `t149`, with one row each. A table has up to four children, whose keys restrict and have no index. */
export const MANY_TABLES = [
  "create table t0 (id int primary key); insert into t0 values (1)",
  ...Array.from({ length: 149 }, (_, n) => child(n + 1)),
].join(";");

export const TAKES_ALL = `\n  t0: { table: t0, where: "true", actions: [{ delete: { with: all } }] }`;
