#!/usr/bin/env node
import { main } from "../lib/cli/main.ts";
import { processTerminal } from "../lib/cli/terminal.ts";

const code = await main(process.argv.slice(2), processTerminal());
process.exitCode ||= code;

// Handlers may have left connections open, which would keep the process for ever.
setInterval(
  () => process.stdout.writableLength + process.stderr.writableLength === 0 && process.exit(),
  200,
).unref();
