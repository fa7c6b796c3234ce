import { execFile } from "node:child_process";
import { built } from "../support/built.ts";
import { FINISHED, UNTOUCHED, usePhotoEvents } from "./events.ts";

const { scene, addEvent, stateOf } = usePhotoEvents();

describe("monitoring", () => {
  const identify = (namespace, name, dimensions) => `${namespace} ${name} ${dimensions.sort().join()}`;

  /** What CloudWatch would extract from the functions' logs: each metric's values. */
  function emitted() {
    const { producer, consumer, stats } = scene.stack;
    const values = {};
    for (const line of [producer, consumer, stats].flatMap(({ logs }) => logs)) {
      const entry = line.startsWith('{"_aws"') ? JSON.parse(line) : undefined;
      for (const { Namespace, Dimensions, Metrics } of entry?._aws.CloudWatchMetrics ?? []) {
        for (const names of Dimensions) {
          for (const { Name } of Metrics) {
            const id = identify(
              Namespace,
              Name,
              names.map((name) => `${name}=${entry[name]}`),
            );
            values[id] = [...(values[id] ?? []), entry[Name]].flat();
          }
        }
      }
    }
    return values;
  }

  const alarms = () => scene.stack.template.all("AWS::CloudWatch::Alarm");
  const alarm = (name) => scene.stack.template.one("AWS::CloudWatch::Alarm", `RetentionAlarms${name}`);

  /** By their ids in the alarm's expression. */
  function metricsReadBy({ Metrics, ...plain }) {
    const read = Metrics?.filter(({ MetricStat }) => MetricStat).map((m) => [m.Id, m.MetricStat.Metric]);
    return Object.fromEntries(
      (read ?? [["value", plain]]).map(([id, { Namespace, MetricName, Dimensions }]) => [
        id,
        identify(
          Namespace,
          MetricName,
          Dimensions.map(({ Name, Value }) => `${Name}=${Value}`),
        ),
      ]),
    );
  }

  function metricsOnDashboard() {
    const { widgets } = JSON.parse(scene.stack.template.one("AWS::CloudWatch::Dashboard").DashboardBody);
    return widgets
      .flatMap(({ properties }) => properties.metrics ?? [])
      .map((metric) => metric.filter((part) => typeof part === "string"))
      .filter((parts) => parts.length > 0)
      .map(([namespace, name, ...rest]) => {
        const dimensions = rest.flatMap((part, index) => (index % 2 ? `${rest[index - 1]}=${part}` : []));
        return identify(namespace, name, dimensions);
      });
  }

  async function aNightWithOneDeadJob() {
    await addEvent("fine");
    await addEvent("denied");
    scene.fail("denied", "AccessDeniedException");
    await scene.run();
    const [{ Input }] = scene.stack.template.one("AWS::Events::Rule", "RetentionMonitor").Targets;
    expect(await scene.stack.stats.invoke(JSON.parse(Input))).toEqual({ failed: false });
  }

  test("the handlers emit exactly the metrics that the alarms and the dashboard read", async () => {
    await aNightWithOneDeadJob();

    const read = [...alarms().flatMap((each) => Object.values(metricsReadBy(each))), ...metricsOnDashboard()];
    const ours = new Set(read.filter((id) => !id.startsWith("AWS/")));

    expect(Object.keys(emitted())).toEqual(expect.arrayContaining([...ours]));
    // Only a schedule with gaps of over a week has an alarm on this one.
    expect(Object.keys(emitted()).filter((id) => !ours.has(id) && !id.includes("PoliciesOverdue"))).toEqual(
      [],
    );
  });

  test("rule 8: a dead job takes the alarms past their thresholds", async () => {
    await aNightWithOneDeadJob();
    const sums = (name) =>
      Object.values(metricsReadBy(alarm(name))).map((id) =>
        emitted()[id].reduce((sum, value) => sum + value),
      );

    expect(metricsReadBy(alarm("DeadJobs"))).toEqual({
      value: `AWS/SQS ApproximateNumberOfMessagesVisible QueueName=${scene.stack.deadLetterQueue}`,
    });
    expect((await scene.dead()).length).toBeGreaterThan(alarm("DeadJobs").Threshold);
    expect(sums("JobErrorRate")).toEqual([4, 5]);
    expect(sums("JobSuccessRate")).toEqual([1, 1]);
    expect(sums("CleanupErrorRate")[0]).toBeGreaterThan(alarm("CleanupErrorRate").Threshold);
    expect(sums("MissedRun")).toEqual([1]);
  });

  test("the admin endpoint gives the totals of the log", async () => {
    await addEvent("party");
    await scene.run();

    const { payload } = await scene.stack.stats.invoke({ requestContext: { http: { method: "GET" } } });

    expect(payload.statusCode).toBe(200);
    expect(JSON.parse(payload.body).total).toMatchObject({ rows: 1, errorRate: 0 });
  });
});

test("an application's asynchronous invoke starts a run, and can do nothing else", async () => {
  await addEvent("party");
  const { lambda } = scene.aws;
  const { FunctionName, Name } = scene.stack.template.one("AWS::Lambda::Alias");

  lambda.invokeLater(`${FunctionName}:${Name}`, { command: "pause" });
  lambda.invokeLater(`${FunctionName}:${Name}`, { command: "start", trigger: "sync" });
  await scene.stack.poller.drain(lambda.settled());

  expect(await stateOf("party")).toEqual(FINISHED);
  expect(await scene.sql`select trigger from retention.runs`).toEqual([{ trigger: "sync" }]);
  expect(lambda.abandoned).toMatchObject([{ event: { command: "pause" } }]);
});

describe("an operator with neither the database nor the policy file", () => {
  /** Runs the built command, with the consumer at work meanwhile. */
  async function cli(...args) {
    const command = [await built("cli"), ...args, "--function", scene.stack.producer.name, "--json"];
    const options = { env: scene.aws.env, cwd: process.env.TEST_SCRATCH };
    const exited = new Promise((resolve) => {
      execFile(process.execPath, command, options, (error, stdout) =>
        resolve({ code: error?.code ?? 0, ...JSON.parse(stdout) }),
      );
    });
    await scene.stack.poller.drain(exited);
    return exited;
  }

  test("checks, plans, pauses, resumes, runs and sees the status", async () => {
    await addEvent("party");

    expect(await cli("check")).toMatchObject({ code: 0, ok: true, policies: ["expired-events"] });
    expect(await cli("plan")).toMatchObject({ code: 0, policies: [{ rows: 1 }] });
    expect(await cli("pause")).toMatchObject({ code: 0, paused: ["*"] });
    expect(await cli("run")).toMatchObject({ code: 0, policies: [{ status: "paused", rows: 0 }] });
    expect(await stateOf("party")).toEqual(UNTOUCHED);

    expect(await cli("resume")).toMatchObject({ code: 0, paused: [] });
    expect(await cli("run")).toMatchObject({ code: 0, policies: [{ status: "done", rows: 1 }] });
    expect(await stateOf("party")).toEqual(FINISHED);
    expect(await cli("status")).toMatchObject({ code: 0, policies: [{ lastRun: { status: "done" } }] });
  });

  test("approves a run that the guard holds", async () => {
    await scene.sql`
      insert into events (rekognition_collection_id, created_at, expires_at)
      select 'event-' || n, now() - interval '1 year', now() from generate_series(1, 1001) as n`;

    const held = await cli("run");
    expect(held).toMatchObject({ code: 3, policies: [{ status: "held", rows: 0 }] });

    expect(await cli("approve", held.runId)).toMatchObject({
      code: 0,
      policies: [{ status: "behind", rows: 10 }],
    });
  });

  test("sees why a job is dead, and redrives it", async () => {
    await addEvent("party");
    scene.fail("party", "AccessDeniedException");
    await scene.run();

    const { jobs } = await cli("dlq", "list");
    expect(jobs).toMatchObject([
      { job: { policy: "expired-events" }, error: expect.stringContaining("AccessDenied") },
    ]);
    expect(await scene.dead()).toHaveLength(1);

    scene.heal();
    expect(await cli("dlq", "redrive")).toEqual({ code: 0, redriven: 1, left: 0 });
    await scene.stack.poller.drain();
    expect(await stateOf("party")).toEqual(FINISHED);
    expect(await scene.dead()).toEqual([]);
  });
});
