import { AwsError, type Permission } from "./aws/service.ts";
import type { LocalAws } from "./aws.ts";
import { CustomResources, migrationOf } from "./stack/custom-resources.ts";
import { type Code, LocalFunction } from "./stack/function.ts";
import { isAllowed } from "./stack/iam.ts";
import { Poller } from "./stack/poller.ts";
import { type Assembly, DATABASE_SECRET, nameOf, Template } from "./stack/template.ts";

export interface LocalStack {
  readonly template: Template;
  producer: LocalFunction;
  consumer: LocalFunction;
  stats: LocalFunction;
  migration: LocalFunction;
  resources: CustomResources;
  poller: Poller;
  deadLetterQueue: string;
  /** What a function asked of AWS that its role does not allow. It was refused. */
  denied: (Permission & { caller: string })[];
  /** Delivers each schedule's event for that time, and waits for the producer, but not for its jobs. */
  fireSchedule(scheduledTime?: Date): Promise<void>;
  /** What the console's "Start DLQ redrive" does. Returns the number of messages moved. */
  redrive(): Promise<number>;
  /** Deploys another synthesis with the same functions and queues. If that fails, it rolls back and throws. */
  update(assembly: Assembly): Promise<void>;
  /** Deletes the stack. */
  destroy(): Promise<void>;
  stop(): Promise<void>;
}

export interface DeployOptions {
  aws: LocalAws;
  /** The secret's value: a URL, or the fields that RDS writes. */
  database: string | object;
  /** The Node binary for the handlers. Default: `LAMBDA_NODE`, or this one. */
  node?: string;
}

/**
 * Does on this machine what CloudFormation, Lambda and IAM would do with the template. Whatever is wired
 * wrongly there fails here.
 */
export async function deploy(assembly: Assembly, options: DeployOptions): Promise<LocalStack> {
  const { aws, database, node = process.env.LAMBDA_NODE ?? process.execPath } = options;
  const resources = new CustomResources();
  const read = (each: Assembly) => new Template(each, (name) => aws.sqs.url(name), resources.attributes);
  let template = read(assembly);
  aws.secrets.put(DATABASE_SECRET, database);
  await createQueues(template, aws);
  const denied: LocalStack["denied"] = [];
  const stopEnforcing = enforceRoles(() => template, aws, denied);

  const host = { endpoint: aws.endpoint, node };
  const codeOf = (name: string): Code => ({
    resource: template.one("AWS::Lambda::Function", name),
    folder: template.folder,
  });
  const migration = new LocalFunction(codeOf(migrationOf(template)), host);

  async function apply(next: Template): Promise<void> {
    template = next;
    await migration.update(codeOf(migration.name));
    await resources.change(migration, next).finally(() => migration.stop());
  }
  await apply(template).catch((error: unknown) => {
    stopEnforcing();
    throw error;
  });

  const functions: LocalFunction[] = [];
  function createFunction(prefix: string): LocalFunction {
    const created = new LocalFunction(codeOf(prefix), host);
    aws.lambda.functions.set(created.name, (event) => created.invoke(event));
    functions.push(created);
    return created;
  }

  const mapping = template.one("AWS::Lambda::EventSourceMapping");
  const consumer = createFunction(mapping.FunctionName);
  const producer = createFunction("RetentionProducerFunction");
  for (const { FunctionName, Name: alias } of template.all("AWS::Lambda::Alias")) {
    const target = functions.find(({ name }) => name === FunctionName) ?? createFunction(FunctionName);
    aws.lambda.functions.set(`${FunctionName}:${alias}`, (event) => target.invoke(event, { alias }));
  }

  const { RecursiveLoop } = template.one("AWS::Lambda::Function", consumer.name);
  const poller = new Poller(aws.sqs, mapping, consumer, RecursiveLoop === "Allow");
  const deadLetterArn = template.one("AWS::SQS::Queue", poller.queue).RedrivePolicy?.deadLetterTargetArn;
  if (!deadLetterArn) throw new Error("The job queue has no redrive policy.");

  async function stop(): Promise<void> {
    stopEnforcing();
    await Promise.all([migration, ...functions].map((each) => each.stop()));
  }
  return {
    get template() {
      return template;
    },
    producer,
    consumer,
    stats: createFunction("RetentionStatsFunction"),
    migration,
    resources,
    poller,
    deadLetterQueue: nameOf(deadLetterArn),
    denied,
    fireSchedule: (scheduledTime = new Date()) => fireSchedule(template, aws, scheduledTime),
    redrive: () => aws.sqs.redrive(nameOf(deadLetterArn)),
    async update(next) {
      const previous = template;
      await apply(read(next)).catch(async (error: unknown) => {
        await apply(previous);
        throw error;
      });
      await Promise.all(functions.map((each) => each.update(codeOf(each.name))));
    },
    destroy: () => resources.change(migration).finally(stop),
    stop,
  };
}

async function createQueues(template: Template, { sqs }: LocalAws): Promise<void> {
  for (const { id, VisibilityTimeout = 30, RedrivePolicy } of template.all("AWS::SQS::Queue")) {
    await sqs.createQueue(id, {
      VisibilityTimeout: `${VisibilityTimeout}`,
      ...(RedrivePolicy && { RedrivePolicy: JSON.stringify(RedrivePolicy) }),
    });
  }
}

/** Each function signs with its own name for an access key. Other callers may do anything. */
function enforceRoles(current: () => Template, aws: LocalAws, denied: LocalStack["denied"]): () => void {
  return aws.intercept(async ({ caller, service, needs }, perform) => {
    const template = current();
    const role = template.all("AWS::Lambda::Function").find(({ id }) => id === caller)?.Role;
    const statements = role === undefined ? undefined : template.statementsOf(nameOf(role));
    const missing =
      statements &&
      needs
        .flatMap((need) => [need, ...keyNeeds(template, need)])
        .find((permission) => !isAllowed(statements, permission));
    if (!missing) return perform();
    denied.push({ caller, ...missing });
    throw new AwsError(
      service === "s3" ? "AccessDenied" : "AccessDeniedException",
      `${caller} is not authorized to perform ${missing.action} on ${missing.resource}`,
    );
  });
}

/** SQS encrypts a message with its sender's permissions. */
function keyNeeds(template: Template, { action, resource }: Permission): Permission[] {
  const key =
    action === "sqs:SendMessage" && template.one("AWS::SQS::Queue", nameOf(resource)).KmsMasterKeyId;
  return key ? ["kms:GenerateDataKey", "kms:Decrypt"].map((use) => ({ action: use, resource: key })) : [];
}

async function fireSchedule(template: Template, { lambda }: LocalAws, scheduledTime: Date): Promise<void> {
  for (const { State, Target } of template.all("AWS::Scheduler::Schedule")) {
    const input = Target.Input.replaceAll("<aws.scheduler.scheduled-time>", scheduledTime.toISOString());
    if (State !== "DISABLED") lambda.invokeLater(nameOf(Target.Arn), JSON.parse(input));
  }
  await lambda.settled();
}
