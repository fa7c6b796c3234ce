import { AwsError, type Permission } from "./aws/service.ts";
import type { LocalAws } from "./aws.ts";
import { LocalFunction } from "./stack/function.ts";
import { isAllowed } from "./stack/iam.ts";
import { Poller } from "./stack/poller.ts";
import { type Assembly, DATABASE_SECRET, nameOf, Template } from "./stack/template.ts";

export interface LocalStack {
  template: Template;
  producer: LocalFunction;
  consumer: LocalFunction;
  stats: LocalFunction;
  poller: Poller;
  deadLetterQueue: string;
  /** What a function asked of AWS that its role does not allow. It was refused. */
  denied: (Permission & { caller: string })[];
  /** Delivers the schedule's event for that time, and waits for the producer, but not for its jobs. */
  fireSchedule(scheduledTime?: Date): Promise<void>;
  /** What the console's "Start DLQ redrive" does. Returns the number of messages moved. */
  redrive(): Promise<number>;
  /** Gives the functions the code, policies and environment of another synthesis. */
  update(assembly: Assembly): Promise<void>;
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
  const template = new Template(assembly, (name) => aws.sqs.url(name));
  aws.secrets.put(DATABASE_SECRET, database);
  await createQueues(template, aws);

  const functions: LocalFunction[] = [];
  function createFunction(prefix: string): LocalFunction {
    const resource = template.one("AWS::Lambda::Function", prefix);
    const created = new LocalFunction(
      { resource, folder: assembly.folder },
      { endpoint: aws.endpoint, node },
    );
    aws.lambda.functions.set(created.name, (event) => created.invoke(event));
    for (const { FunctionName, Name: alias } of template.all("AWS::Lambda::Alias")) {
      if (FunctionName !== created.name) continue;
      aws.lambda.functions.set(`${created.name}:${alias}`, (event) => created.invoke(event, { alias }));
    }
    functions.push(created);
    return created;
  }

  const mapping = template.one("AWS::Lambda::EventSourceMapping");
  const consumer = createFunction(mapping.FunctionName);
  const { RecursiveLoop } = template.one("AWS::Lambda::Function", consumer.name);
  const poller = new Poller(aws.sqs, mapping, consumer, RecursiveLoop === "Allow");
  const deadLetterArn = template.one("AWS::SQS::Queue", poller.queue).RedrivePolicy?.deadLetterTargetArn;
  if (!deadLetterArn) throw new Error("The job queue has no redrive policy.");
  const denied: LocalStack["denied"] = [];
  const stopEnforcing = enforceRoles(template, aws, denied);

  const stack: LocalStack = {
    template,
    producer: createFunction("RetentionProducerFunction"),
    consumer,
    stats: createFunction("RetentionStatsFunction"),
    poller,
    deadLetterQueue: nameOf(deadLetterArn),
    denied,
    fireSchedule: (scheduledTime = new Date()) => fireSchedule(template, aws, scheduledTime),
    redrive: () => aws.sqs.redrive(nameOf(deadLetterArn)),
    async update(next) {
      const resources = new Template(next, (name) => aws.sqs.url(name));
      const codeOf = (name: string) => ({
        resource: resources.one("AWS::Lambda::Function", name),
        folder: next.folder,
      });
      await Promise.all(functions.map((each) => each.update(codeOf(each.name))));
    },
    async stop() {
      stopEnforcing();
      await Promise.all(functions.map((each) => each.stop()));
    },
  };

  const migration = createFunction(migrationOf(template));
  const { failed, payload } = await migration.invoke({ RequestType: "Create" });
  await (failed ? stack : migration).stop();
  if (failed) throw new Error(`The deployment's migration failed: ${JSON.stringify(payload)}`);
  return stack;
}

/** CloudFormation calls the CDK's provider, which passes the event on to the function that it names. */
function migrationOf(template: Template): string {
  const { ServiceToken } = template.one("Custom::PgRetentionSchema");
  const provider = template.one("AWS::Lambda::Function", nameOf(ServiceToken));
  return nameOf(`${provider.Environment?.Variables.USER_ON_EVENT_FUNCTION_ARN}`);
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
function enforceRoles(template: Template, aws: LocalAws, denied: LocalStack["denied"]): () => void {
  const roles = new Map(
    template.all("AWS::Lambda::Function").map(({ id, Role }) => [id, template.statementsOf(nameOf(Role))]),
  );
  return aws.intercept(async ({ caller, service, needs }, perform) => {
    const statements = roles.get(caller);
    const missing = statements && needs.find((permission) => !isAllowed(statements, permission));
    if (!missing) return perform();
    denied.push({ caller, ...missing });
    throw new AwsError(
      service === "s3" ? "AccessDenied" : "AccessDeniedException",
      `${caller} is not authorized to perform ${missing.action} on ${missing.resource}`,
    );
  });
}

async function fireSchedule(template: Template, { lambda }: LocalAws, scheduledTime: Date): Promise<void> {
  const { State, Target } = template.one("AWS::Scheduler::Schedule");
  if (State === "DISABLED") return;
  const input = Target.Input.replaceAll("<aws.scheduler.scheduled-time>", scheduledTime.toISOString());
  lambda.invokeLater(nameOf(Target.Arn), JSON.parse(input));
  await lambda.settled();
}
