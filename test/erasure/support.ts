import { parse } from "yaml";
import { setup } from "../support/engine.ts";

/** Ann is user 1 and Bob user 2. Each has two posts, with a comment by the other, an order and an invoice. */
export const SHOP = `
  create table users (id int primary key, name text, on_hold boolean not null default false, erased_at timestamptz);
  create table posts (id int primary key, author_id int not null references users, body text);
  create table comments (id int primary key, post_id int not null references posts, body text);
  create table orders (id int primary key, user_id int not null references users, address text, at timestamptz default '2001-02-03');
  create table invoices (id int primary key, user_id int not null references users, total int);
  insert into users values (1, 'Ann'), (2, 'Bob');
  insert into posts values (11, 1, 'by Ann'), (12, 1, 'by Ann'), (21, 2, 'by Bob'), (22, 2, 'by Bob');
  insert into comments select id, id, 'on a post ' || body from posts;
  insert into orders values (1, 1, 'Ann Street'), (2, 2, 'Bob Street');
  insert into invoices values (1, 1, 10), (2, 2, 20);`;

export const ANONYMISE = parse(`
  table: users
  onRequest: true
  keep: [{ where: on_hold, reason: Litigation }]
  actions:
    - { delete: { with: all }, related: posts }
    - { set: { address: null }, related: orders }
    - { retain: Tax law, related: invoices }
    - set: { name: null, erased_at: now() }`);

export const DELETE_ALL = { table: "users", onRequest: true, actions: [{ delete: { with: "all" } }] };

/** A database, and the options that aim the library at it with the policy `erase`, beside any others. */
export async function project(schema, erase, { policies = {}, ...rest } = {}) {
  const db = await setup(schema);
  return { ...db, options: { database: db.sql, config: { ...rest, policies: { erase, ...policies } } } };
}
