import { fitted } from "../../lib/aws/reply.ts";
import { holdLines } from "../../lib/cli/views/policy.ts";

const held = (groups, width = 8) => ({
  holds: Array.from({ length: groups }, (_, n) => ({
    group: `${n}`.padEnd(width),
    matched: 9,
    size: 9,
    limit: 1,
  })),
});

test("a short list is left as it is", () => {
  expect(fitted({ policies: [held(1_000)] })).toEqual({ policies: [held(1_000)] });
});

test("lists get shorter until the reply fits, and the command line counts what they leave out", () => {
  const { runs } = fitted({ runs: Array(20).fill(held(2_000, 4_000)) });

  expect(runs[19]).toEqual({ ...held(5, 4_000), moreHolds: 1_995 });
  expect(JSON.stringify(holdLines("held", runs[19]))).toContain("and 1995 more");
});

test("a reply that cannot be made to fit is refused with a remedy", () => {
  expect(() => fitted({ text: "é".repeat(3_000_000) })).toThrow("--policy");
});
