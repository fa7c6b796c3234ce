import { once } from "node:events";
import { connect, createServer } from "node:net";
import { listen } from "../../local/listen.ts";

/** PostgreSQL's CommandComplete message for a commit. */
const COMMITTED = Buffer.from("C\0\0\0\x0bCOMMIT\0", "latin1");

/**
 * Stands between clients and the database at `url`. Each reply waits for `onReply({ committed })`, and if
 * that gives "cut", the connection is broken instead: after a commit, the client never learns of it.
 */
export async function startProxy(url: string) {
  const target = new URL(url);
  const cuts = new Set<() => void>();

  const server = createServer({ noDelay: true }, (client) => {
    const database = connect({ host: target.hostname, port: Number(target.port), noDelay: true });
    const cut = () => {
      cuts.delete(cut);
      client.destroy();
      database.destroy();
    };
    cuts.add(cut);
    client.on("error", cut).on("close", cut).pipe(database);
    database.on("error", cut);
    relay(database, client).then(cut, cut);
  });

  async function relay(database, client) {
    for await (const reply of database) {
      if ((await proxy.onReply?.({ committed: reply.includes(COMMITTED) })) === "cut") return;
      client.write(reply);
    }
  }

  const address = new URL(url);
  address.port = `${await listen(server)}`;
  const proxy = {
    url: address.href,
    onReply: undefined,
    /** Connections are refused until `resume`. */
    stop() {
      server.close();
      for (const cut of cuts) cut();
    },
    async resume() {
      if (!server.listening) await once(server.listen(Number(address.port), "127.0.0.1"), "listening");
    },
  };
  return proxy;
}
