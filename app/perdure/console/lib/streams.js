// Sharing streams between tabs. A browser opens six connections to a host for all its tabs
// together, and a stream holds one. So tabs tell each other what they want to stream, the most
// recently used get to, and the others are relayed to or poll. A hidden tab wants nothing.
//
// Web Locks would be shorter, but a page that is served over plain HTTP has none.

import { Problem, pause, persist, send } from "./api.js";
import { parse } from "./json.js";

const MOST_STREAMS = 4;
const ANNOUNCE_MS = 5000;
const POLL_MS = 1000;
/** Several times the server's keep-alive. A connection that is silent for longer may be dead. */
const SILENCE_MS = 60_000;

const channel = new BroadcastChannel("perdure.streams");
/** Every tab's claims, by id: `{id, name, at, heard}`. */
const claims = new Map();
/** This tab's, each with the functions that act on it. */
const own = new Set();

/**
 * Calls `onEvents` with each batch of a stream's events, until `signal` aborts.
 *
 * `query()` says where to resume. `poll(signal, deliver)` stands in while others have the connections.
 * Tabs that give the same `sharedAs` use one connection, so their stream must not need resuming.
 */
export async function stream({ route, query, sharedAs, poll, onEvents, signal }) {
  const id = `${Math.random()}`;
  const claim = { id, name: sharedAs ?? id, at: Date.now() };
  let [role, turn] = [null, new AbortController()];
  const holder = {
    claim,
    review: () => role !== chooseRole(claim) && turn.abort(),
    relay: (name, events) => name === claim.name && role === "relayed" && onEvents(events),
  };
  function deliver(events) {
    onEvents(events);
    if (sharedAs) channel.postMessage({ relay: sharedAs, lines: JSON.stringify(events) });
  }
  const play = {
    streaming: (until) => read(route, query?.(), until, deliver),
    polling: (until) => poll(until, deliver),
    relayed: aborted,
    hidden: aborted,
  };

  own.add(holder);
  announce(claim);
  try {
    while (!signal.aborted) {
      [role, turn] = [chooseRole(claim), new AbortController()];
      const until = AbortSignal.any([signal, turn.signal]);
      try {
        await play[role](until);
      } catch (error) {
        if (!until.aborted && !error.mayPass) throw error;
      }
      if (!until.aborted) await Promise.race([pause(POLL_MS), aborted(until)]);
    }
  } finally {
    own.delete(holder);
    release(claim);
  }
}

const aborted = (signal) =>
  new Promise((resolve) => signal.addEventListener("abort", resolve, { once: true }));

function chooseRole(claim) {
  if (document.hidden) return "hidden";
  const isNewer = ({ at, id }) => at > claim.at || (at === claim.at && id > claim.id);
  const ahead = new Set([...claims.values()].filter(isNewer).map(({ name }) => name));
  if (ahead.has(claim.name)) return "relayed";
  return ahead.size < MOST_STREAMS ? "streaming" : "polling";
}

// EventSource cannot send a header, and a key must not go in a URL.
async function read(route, query, signal, onEvents) {
  const response = await persist(signal, () => send(route, { query, signal }));
  if (!response.body) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ;) {
    const timer = setTimeout(() => reader.cancel(), SILENCE_MS);
    const chunk = await reader.read().catch(() => null);
    clearTimeout(timer);
    if (!chunk) throw new Problem(0, "The stream broke off.");
    if (chunk.done) return;
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    const data = lines.filter((line) => line.startsWith("data: "));
    if (data.length) onEvents(data.map((line) => parse(line.slice(6))));
  }
}

function announce(claim) {
  if (document.hidden) return release(claim);
  const message = { claim };
  channel.postMessage(message);
  receive(message);
}

function release({ id }) {
  const message = { released: id };
  channel.postMessage(message);
  receive(message);
}

function receive({ claim, released, relay, lines }) {
  if (claim) claims.set(claim.id, { ...claim, heard: Date.now() });
  claims.delete(released);
  for (const holder of own) relay ? holder.relay(relay, parse(lines)) : holder.review();
}

function putFirst() {
  for (const { claim } of own) claim.at = Date.now();
  for (const { claim } of own) announce(claim);
}

channel.onmessage = ({ data }) => receive(data);
addEventListener("focus", putFirst);
addEventListener("pageshow", putFirst);
document.addEventListener("visibilitychange", putFirst);
addEventListener("pagehide", () => own.forEach(({ claim }) => release(claim)));
// A tab that crashes releases nothing, so a claim lapses unless it is repeated.
setInterval(() => {
  for (const { id, heard } of claims.values()) {
    if (Date.now() - heard > 3 * ANNOUNCE_MS) claims.delete(id);
  }
  for (const { claim } of own) announce(claim);
}, ANNOUNCE_MS);
