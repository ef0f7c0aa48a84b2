// Keeping a page current, until its signal aborts.

import { get, path, pause } from "./api.js";
import { session } from "./session.js";
import { stream } from "./streams.js";

const LAST = /^execution\.(completed|failed|cancelled)$/;
const RESET = { type: "inbox.reset" };

/** Hands over an execution's events a batch at a time, each once, and resumes after any break. */
export function follow(id, signal, onEvents) {
  const ending = new AbortController();
  let after = 0;
  function take(events) {
    const unseen = events.filter((event) => event.id > after);
    if (!unseen.length) return;
    after = unseen.at(-1).id;
    if (LAST.test(unseen.at(-1).type)) ending.abort();
    onEvents(unseen);
  }
  async function poll(until) {
    for (let page; page?.next_cursor !== null; take(page.items)) {
      page = await get(path`executions/${id}/events`, { cursor: after, limit: 1000 }, until);
    }
  }
  return stream({
    route: path`executions/${id}/stream`,
    query: () => ({ after }),
    poll,
    onEvents: take,
    signal: AbortSignal.any([signal, ending.signal]),
  });
}

/** Follows the inbox for the whole tab. The frame calls it, and pages use `onInboxChange`. */
export function followInbox(signal) {
  const onEvents = (detail) => dispatchEvent(new CustomEvent("inbox", { detail }));
  const sharedAs = `inbox ${session.caller.id}`; // by key, so that each learns when its own dies
  const poll = (_, deliver) => deliver([RESET]);
  return stream({ route: "inbox/stream", sharedAs, poll, onEvents, signal });
}

/** Calls `refresh` when an item that `concerns` has changed, or when any may have. */
export function onInboxChange(signal, refresh, concerns = () => true) {
  const matters = (change) => change.type === RESET.type || concerns(change);
  addEventListener("inbox", ({ detail }) => detail.some(matters) && refresh(), { signal });
}

/** Repeats `work` while the tab is in view. It outlasts any error but a refusal. */
export async function poll(ms, signal, work) {
  for (await pause(ms); !signal.aborted; await pause(ms)) {
    try {
      if (!document.hidden) await work();
    } catch (error) {
      if (!error.mayPass) throw error;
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
