// Lambda's runtime in miniature: an invocation is a line on stdin, and its outcome is a line on stdout, after
// whatever the handler logged. Plain JavaScript, so that any Node binary can run it.
import { join } from "node:path";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

const [file, name] = process.env._HANDLER.split(".");
const { [name]: handler } = await import(pathToFileURL(join(process.env.LAMBDA_TASK_ROOT, `${file}.mjs`)));

function enforceMemory() {
  if (process.memoryUsage.rss() <= process.env.AWS_LAMBDA_FUNCTION_MEMORY_SIZE * 2 ** 20) return;
  console.error("Runtime.OutOfMemory");
  process.kill(process.pid, "SIGKILL");
}
setInterval(enforceMemory, 100);

async function invoke({ event, context, timeLeftMs, trace }) {
  const deadline = Date.now() + timeLeftMs;
  process.env._X_AMZN_TRACE_ID = trace;
  try {
    const payload = await handler(event, {
      ...context,
      getRemainingTimeInMillis: () => deadline - Date.now(),
    });
    return { failed: false, payload };
  } catch (error) {
    return { failed: true, payload: { errorType: error.name, errorMessage: error.message } };
  } finally {
    enforceMemory();
  }
}

createInterface(process.stdin)
  .on("line", async (line) => console.log(`OUTCOME ${JSON.stringify(await invoke(JSON.parse(line)))}`))
  // The pipe closes however the parent ends.
  .on("close", () => process.exit());
