import { check, run } from "../../lib/index.ts";
import { fileOf, oldItems } from "./engine.ts";

export const OLD = "'2001-02-03'";

export const saying = (pattern) => expect.stringMatching(pattern);

/** The messages of `check` with that severity, each followed by its remedy. */
export async function checked(db, policy, severity) {
  const { problems } = await check({ config: fileOf(policy), database: db.url });
  return problems
    .filter((problem) => problem.severity === severity)
    .map(({ message, remedy = "" }) => `${message} ${remedy}`);
}

/** Runs `p` alone, from a file that has the `others` too. */
export async function runBeside(database, p, others) {
  const { error, policies } = await run({
    config: { policies: { p, ...others } },
    policies: ["p"],
    database,
  });
  if (error) throw error;
  return policies[0];
}

/** A hook for `runWith` that calls `act` once, when the first batch has committed and the next holds no lock yet. */
export function afterFirstBatch(db, act) {
  const hook = async () => {
    if (hook.hasActed || (await db.count("retention.run_policies where rows > 0")) === 0) return;
    hook.hasActed = true;
    await act();
  };
  hook.hasActed = false;
  return hook;
}

export const waitingFor = (db, event) =>
  db.count(`pg_stat_activity where datname = current_database() and wait_event = '${event}'`);

/** Tenants own albums, which hold photos. `old` of the tenants have expired, and the next one has not. */
export const tenants = ({ old = 1, albums = 2, photos = 2, onDelete = "restrict" } = {}) => `
  create table tenants (id int primary key, at timestamptz, on_hold bool, cleaned timestamptz);
  create table albums (id int primary key, tenant int references tenants on delete ${onDelete}, pinned bool, trashed bool);
  create table photos (id int primary key, album int references albums on delete ${onDelete}, pinned bool, file text);
  create index on albums (tenant); create index on photos (album); create index on photos (file);
  insert into tenants select n, case when n <= ${old} then ${OLD} else now() end from generate_series(1, ${old + 1}) n;
  insert into albums select n, 1 + (n - 1) / ${albums} from generate_series(1, ${old * albums}) n;
  insert into photos select n, 1 + (n - 1) / ${photos}, null, 'p/' || n from generate_series(1, ${old * albums * photos}) n;
  insert into albums values (0, ${old + 1}); insert into photos values (0, 0, null, 'p/0');
  analyze;`;

export const oldTenants = (...actions) => ({ ...oldItems, table: "tenants", guard: false, actions });

export const WITH_ALL = { delete: { with: "all" } };
export const GRADUALLY = { delete: { with: "all", gradually: true } };
export const PINNED = { keep: [{ where: "pinned" }] };
export const FILES = { resources: [{ deleteObjects: { bucket: "files", key: "file" } }] };

/** A bucket with the object of every photo. */
export async function bucketFor(aws, db) {
  const bucket = aws.s3.createBucket("files");
  for (const key of await db.column("select file from photos where file is not null")) bucket.put(key);
  return bucket;
}

export const filesIn = (db, table = "photos") =>
  db.column(`select distinct file collate "C" from ${table} where file is not null order by 1`);
