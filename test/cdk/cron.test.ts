import { longestGapHours, toSchedulerCron } from "../../lib/cdk/cron.ts";

test.each([
  ["0 3 * * *", "cron(0 3 * * ? *)", 24],
  ["* * * * *", "cron(* * * * ? *)", 1],
  ["*/20 1,13 * * *", "cron(0,20,40 1,13 * * ? *)", 12],
  ["0 9-17 * * *", "cron(0 9-17 * * ? *)", 16],
  ["30 2 * * 0", "cron(30 2 ? * 1 *)", 168],
  ["30 2 * * 7", "cron(30 2 ? * 1 *)", 168],
  ["0 3 * * 1-5", "cron(0 3 ? * 2-6 *)", 72],
  ["0 3 * * 5-7", "cron(0 3 ? * 1,6-7 *)", 120],
  ["0 3 * * 0-6", "cron(0 3 * * ? *)", 24],
  ["0 0 1 * *", "cron(0 0 1 * ? *)", 31 * 24],
  ["0 0 31 * *", "cron(0 0 31 * ? *)", 61 * 24],
  ["0 0 29 feb *", "cron(0 0 29 2 ? *)", 1461 * 24],
])("%s is %s, at most %d hours apart", (cron, expression, hours) => {
  expect(toSchedulerCron(cron)).toBe(expression);
  expect(longestGapHours(cron)).toBe(hours);
});
