import { GetSecretValueCommand, SecretsManagerClient } from "@aws-sdk/client-secrets-manager";
import { callAws } from "./errors.ts";
import { regionOf, TIMEOUTS } from "./settings.ts";

export async function secretText(SecretId: string): Promise<string> {
  const client = new SecretsManagerClient({ ...TIMEOUTS, region: regionOf(SecretId) });
  const { SecretString = "" } = await callAws(`read secret ${SecretId}`, () =>
    client.send(new GetSecretValueCommand({ SecretId })),
  ).finally(() => client.destroy());
  return SecretString.trim();
}
