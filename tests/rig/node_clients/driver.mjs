// Calls the other modules' functions for a test: one JSON line in, one JSON line out.
import { createInterface } from "node:readline";

for await (const line of createInterface({ input: process.stdin })) {
  const call = JSON.parse(line);
  const [module, name] = call.name.split(".");
  try {
    const value = await (await import(`./${module}.mjs`))[name](call.options);
    console.log(JSON.stringify({ value: value ?? null }));
  } catch (error) {
    const status = error.status ?? error.statusCode ?? null;
    console.log(JSON.stringify({ error: error.stack, status }));
  }
}
