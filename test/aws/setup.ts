import { rekognition } from "../../lib/actions/rekognition/client.ts";
import { s3 } from "../../lib/actions/s3/client.ts";
import { startAws } from "../../local/aws.ts";

/** Stand-ins that the SDK in this process talks to, fresh for each test or for the file. */
export function useAws(before = beforeEach, after = afterEach) {
  const aws = {};
  const original = { ...process.env };
  before(async () => {
    Object.assign(aws, await startAws());
    Object.assign(process.env, aws.env);
  });
  after(async () => {
    await aws.stop();
    for (const name of Object.keys(process.env)) delete process.env[name];
    Object.assign(process.env, original);
  });
  return aws;
}

export const callsOf = (aws, operation) => aws.calls.filter((call) => call.operation === operation);

export const RUN = "7b0c1d0e-58a4-4c56-9a53-0d6f3b1f2a11";
export const job = (number, policy = "sessions") => ({
  version: 1,
  run: RUN,
  policy,
  job: number,
  rows: "all",
});
export const jobs = (count) => Array.from({ length: count }, (_, index) => job(index + 1));

export const awsResources = () => ({ ...rekognition(), ...s3() });
