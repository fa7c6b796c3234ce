import { arn } from "../aws/service.ts";
import { ACCOUNT, REGION } from "../offline.ts";
import type { Statement } from "./iam.ts";

/** The name of the secret that the local template reads the database's address from. */
export const DATABASE_SECRET = "database";

/** What `cdk synth` leaves: a template's resources, and the folder of its assets. */
export interface Assembly {
  folder: string;
  resources: Record<string, { Type: string; Properties?: unknown }>;
}

interface PolicyDocument {
  PolicyDocument: { Statement: Statement[] };
}

/** The properties that the local stack acts on. */
interface Properties {
  "AWS::SQS::Queue": {
    KmsMasterKeyId?: string;
    VisibilityTimeout?: number;
    RedrivePolicy?: { deadLetterTargetArn: string };
  };
  "AWS::Lambda::Function": {
    Code: { S3Key: string };
    Handler: string;
    Role: string;
    Timeout?: number;
    MemorySize?: number;
    RecursiveLoop?: "Allow" | "Terminate";
    Environment?: { Variables: Record<string, string> };
  };
  "AWS::Lambda::Alias": { FunctionName: string; Name: string };
  "AWS::Lambda::EventSourceMapping": {
    EventSourceArn: string;
    FunctionName: string;
    BatchSize?: number;
    FunctionResponseTypes?: string[];
    ScalingConfig?: { MaximumConcurrency: number };
  };
  "AWS::Scheduler::Schedule": { State?: string; Target: { Arn: string; Input: string } };
  "Custom::PgRetentionSchema": { ServiceToken: string };
  "Custom::PgRetentionCheck": { ServiceToken: string };
  "AWS::IAM::Role": { Policies?: PolicyDocument[] };
  "AWS::IAM::Policy": PolicyDocument & { Roles: string[] };
}

export type Resource<Type extends keyof Properties> = Properties[Type] & { id: string };

/** What the custom resources have answered, by logical id. */
type Attributes = ReadonlyMap<string, Record<string, string>>;

/** The name in an ARN of ours. */
export const nameOf = (reference: string): string => reference.split(":").at(-1) ?? reference;

/** A template as CloudFormation would resolve it, each resource being named by its logical id. */
export class Template {
  readonly folder: string;
  readonly #resources: Assembly["resources"];
  readonly #queueUrl: (name: string) => string;
  readonly #attributes: Attributes;

  constructor({ resources, folder }: Assembly, queueUrl: (name: string) => string, attributes: Attributes) {
    this.folder = folder;
    this.#attributes = attributes;
    this.#resources = resources;
    this.#queueUrl = queueUrl;
  }

  all<Type extends keyof Properties>(type: Type): Resource<Type>[] {
    return Object.entries(this.#resources)
      .filter(([, { Type }]) => Type === type)
      .map(([id, { Properties = {} }]) => ({ ...(this.#resolve(Properties) as Properties[Type]), id }));
  }

  /** The one resource of its type whose logical id starts with `prefix`. */
  one<Type extends keyof Properties>(type: Type, prefix = ""): Resource<Type> {
    const found = this.all(type).filter(({ id }) => id.startsWith(prefix));
    if (found[0] && found.length === 1) return found[0];
    throw new Error(`The template has ${found.length} of ${type} named ${prefix}…, not one.`);
  }

  statementsOf(role: string): Statement[] {
    const inline = this.one("AWS::IAM::Role", role).Policies ?? [];
    const attached = this.all("AWS::IAM::Policy").filter(({ Roles }) => Roles.includes(role));
    return [...inline, ...attached].flatMap((policy) => policy.PolicyDocument.Statement);
  }

  #resolve(value: unknown): unknown {
    if (typeof value !== "object" || value === null) return value;
    if (Array.isArray(value)) return value.map((item) => this.#resolve(item));
    const entries = Object.entries(value).map(([key, item]) => [key, this.#resolve(item)] as const);
    const [name = "", argument] = entries[0] ?? [];
    return /^(Ref$|Fn::)/.test(name) ? this.#intrinsic(name, argument) : Object.fromEntries(entries);
  }

  #intrinsic(name: string, argument: unknown): string {
    if (name === "Ref") return this.#ref(argument as string);
    if (name === "Fn::GetAtt") return this.#attribute(...(argument as [string, string]));
    if (name !== "Fn::Join") throw new Error(`The local stack cannot resolve ${name}.`);
    const [separator, parts] = argument as [string, string[]];
    return parts.join(separator);
  }

  #ref(id: string): string {
    const pseudo: Record<string, string> = {
      "AWS::Partition": "aws",
      "AWS::Region": REGION,
      "AWS::AccountId": ACCOUNT,
    };
    return pseudo[id] ?? (this.#resources[id]?.Type === "AWS::SQS::Queue" ? this.#queueUrl(id) : id);
  }

  #attribute(id: string, attribute: string): string {
    if (attribute !== "Arn") return this.#attributes.get(id)?.[attribute] ?? id;
    const service = this.#resources[id]?.Type.split("::")[1]?.toLowerCase() ?? "";
    return arn(service, service === "lambda" ? `function:${id}` : id);
  }
}
