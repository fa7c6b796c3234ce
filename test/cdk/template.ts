import { mkdtempSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { App } from "aws-cdk-lib";

export const scratch = () => mkdtempSync(join(process.env.TEST_SCRATCH, "cdk-"));

/** Template validation takes seconds to start in each file, and the variants go through it. */
export const uncheckedApp = (context = {}) =>
  new App({ outdir: scratch(), context, stackTraces: false, builtinCloudFormationValidation: false });

/** Writes references as `<LogicalId>`, without the id's hash, and joins what CloudFormation would join. */
export function readable(value) {
  if (Array.isArray(value)) return value.map(readable);
  if (typeof value !== "object" || value === null) return value;
  const reference = value.Ref ?? value["Fn::GetAtt"]?.[0];
  if (reference) return `<${withoutHash(reference)}>`;
  if (value["Fn::Join"]) return readable(value["Fn::Join"][1]).join(value["Fn::Join"][0]);
  return Object.fromEntries(Object.entries(value).map(([key, inner]) => [key, readable(inner)]));
}

const withoutHash = (id) => id.replace(/[0-9A-F]{8}$/, "").replace(/(?<=Schema)[0-9a-f]+$/, "");

/** A synthesised stack, whose resources are found by their logical ids without the hash. */
export function inspect(assembly, stack) {
  const { template } = assembly.stacksRecursively.find(({ id }) => id === stack.artifactId);
  const entries = Object.entries(template.Resources).map(([id, resource]) => [
    withoutHash(id),
    readable(resource),
  ]);
  const resources = Object.fromEntries(entries);
  const get = (id) => resources[id]?.Properties;
  const ofType = (type) =>
    entries.filter(([, { Type }]) => Type === type).map(([, { Properties }]) => Properties);

  return {
    resources,
    get,
    ofType,
    dependenciesOf: (id) => resources[id].DependsOn.map(withoutHash),
    environmentOf: (handler) => get(`Retention${handler}Function`).Environment.Variables,
    fileOf(handler, name) {
      const hash = get(`Retention${handler}Function`).Code.S3Key.replace(".zip", "");
      return readFileSync(join(assembly.directory, `asset.${hash}`, name), "utf8");
    },
    /** Each "action resource" that the role's policies allow. */
    grantsOf: (role) =>
      ofType("AWS::IAM::Policy")
        .filter(({ Roles }) => Roles.includes(`<${role}>`))
        .flatMap(({ PolicyDocument }) => PolicyDocument.Statement)
        .flatMap(({ Action, Resource, Condition }) =>
          [Action]
            .flat()
            .flatMap((action) =>
              [Resource]
                .flat()
                .map((resource) => [action, resource, JSON.stringify(Condition)].join(" ").trim()),
            ),
        )
        .sort(),
  };
}
