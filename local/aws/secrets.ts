import {
  AwsError,
  arn,
  json,
  type Operation,
  type Request,
  refuseInJson,
  type Service,
  targetOf,
  unsupported,
} from "./service.ts";

/** A secret's ARN ends in six random characters, which policies match with `??????`. */
export const secretArn = (name: string): string => arn("secretsmanager", `secret:${name}-AbC123`);

export class Secrets implements Service {
  readonly refuse = refuseInJson;
  readonly #values = new Map<string, string>();

  /** Creates the secret or rotates it, and returns its ARN. */
  put(name: string, value: string | object): string {
    this.#values.set(secretArn(name), typeof value === "string" ? value : JSON.stringify(value));
    return secretArn(name);
  }

  read(request: Request): Operation {
    const name = targetOf(request);
    const input: { SecretId: string } = JSON.parse(request.body);
    const id = input.SecretId;
    const ARN = this.#values.has(id) ? id : secretArn(id.replace(/^arn:.*?:secret:/, ""));
    return {
      name,
      input,
      needs: [{ action: `secretsmanager:${name}`, resource: ARN }],
      perform: () => {
        if (name !== "GetSecretValue") unsupported(name);
        const SecretString = this.#values.get(ARN);
        if (SecretString === undefined) throw new AwsError("ResourceNotFoundException", "No such secret.");
        return json({ ARN, SecretString, VersionStages: ["AWSCURRENT"] });
      },
    };
  }
}
