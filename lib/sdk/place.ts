/** Where a bucket is. By default, at Amazon and in the environment's region. */
export interface S3Place {
  endpoint?: string;
  region?: string;
}

const AMAZON = /\.amazonaws\.com(\.cn)?$/;

/** One spelling of an endpoint that is not Amazon's. Amazon's all reach the same buckets, and give undefined. */
export function foreignEndpoint(endpoint: string | undefined): string | undefined {
  // What cannot be parsed is a CDK token.
  if (!endpoint || !URL.canParse(endpoint)) return endpoint || undefined;
  const { hostname, href } = new URL(endpoint);
  return AMAZON.test(hostname) ? undefined : href.replace(/\/+$/, "");
}

/** The endpoint that requests go to, where that is not the SDK's default. */
export const endpointInUse = ({ endpoint }: S3Place): string | undefined =>
  endpoint || process.env.AWS_ENDPOINT_URL_S3 || process.env.AWS_ENDPOINT_URL || undefined;
