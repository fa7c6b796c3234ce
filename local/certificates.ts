import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";

/** Paths of PEM files. */
export interface Certificates {
  ca: string;
  certificate: string;
  key: string;
}

/** A new authority in `folder`, and its certificate for this machine's loopback names. */
export async function createCertificates(folder: string): Promise<Certificates> {
  const issue = (name: string, ...args: string[]) =>
    promisify(execFile)(
      "openssl",
      [
        ...["req", "-x509", "-days", "2", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"],
        ...["-subj", `/CN=pg-retention local ${name}`, "-keyout", `${name}.key`, "-out", `${name}.crt`],
        ...args,
      ],
      { cwd: folder },
    );
  await issue("ca");
  await issue(
    "server",
    ...["-CA", "ca.crt", "-CAkey", "ca.key"],
    ...["-addext", "basicConstraints=CA:FALSE", "-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1"],
  );
  return {
    ca: join(folder, "ca.crt"),
    certificate: join(folder, "server.crt"),
    key: join(folder, "server.key"),
  };
}
