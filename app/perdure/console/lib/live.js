// Keeping a page current, until its signal aborts.

import { Problem, path, request } from "./api.js";
import { parse } from "./json.js";

const LAST = /^execution\.(completed|failed|cancelled)$/;

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const report = (online) => dispatchEvent(new CustomEvent("connection", { detail: online }));

/** Hands over an execution's events a batch at a time, and resumes after any break. */
export async function follow(id, signal, onEvents) {
  let after = 0;
  while (!signal.aborted) {
    for await (const events of connect(id, after, signal)) {
      onEvents(events);
      if (LAST.test(events.at(-1).type)) return;
      after = events.at(-1).id;
    }
    await pause(1000);
  }
}

// EventSource cannot send a header, and a key must not go in a URL.
async function* connect(id, after, signal) {
  try {
    const response = await request(path`executions/${id}/stream`, { query: { after }, signal });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    report(true);
    for (let rest = "", chunk; !(chunk = await reader.read()).done;) {
      const lines = (rest + chunk.value).split("\n");
      rest = lines.pop();
      const data = lines.filter((line) => line.startsWith("data: "));
      if (data.length) yield data.map((line) => parse(line.slice(6)));
    }
  } catch (error) {
    if (error instanceof Problem && !error.mayPass) throw error;
    if (!signal.aborted) report(false);
  }
}

/** Repeats `work` while the tab is in view. It outlasts an outage, but not a refusal. */
export async function poll(ms, signal, work) {
  for (await pause(ms); !signal.aborted; await pause(ms)) {
    if (document.hidden) continue;
    try {
      await work();
      report(true);
    } catch (error) {
      if (!error.mayPass) throw error;
      report(false);
    }
  }
}

/** However often it is called, `work` runs once at a time, and once more after the last call. */
export function coalesced(work, ms = 0) {
  let [busy, wanted] = [false, false];
  return async () => {
    wanted = true;
    if (busy) return;
    busy = true;
    try {
      while (wanted) {
        wanted = false;
        await work();
        await pause(ms);
      }
    } finally {
      busy = false;
    }
  };
}
