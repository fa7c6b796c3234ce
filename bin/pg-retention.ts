#!/usr/bin/env node
import { main } from "../lib/cli/main.ts";
import { processTerminal } from "../lib/cli/terminal.ts";

// The SDK is bundled, so its notice about its own later releases would only fill cron's mail.
process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= "true";

const code = await main(process.argv.slice(2), processTerminal());
process.exitCode ||= code;

// Handlers may have left connections open, which would keep the process for ever.
setInterval(
  () => process.stdout.writableLength + process.stderr.writableLength === 0 && process.exit(),
  200,
).unref();
