import { existsSync } from "node:fs";
import { restore } from "../../lib/index.ts";
import { items, oldItems, setup } from "../support/engine.ts";

test.each([{}, { policies: ["p"] }, { config: "since-removed.yaml" }])(
  "restore needs no policy file: %j",
  async (options) => {
    expect(existsSync("retention.yaml")).toBe(false);
    const db = await setup(items(3));
    const { runId } = await db.run({ ...oldItems, undo: "1 day" });
    expect(await db.ids("items")).toEqual([]);

    await restore({ database: db.url, runId, ...options });
    expect(await db.ids("items")).toEqual([1, 2, 3]);
  },
);
