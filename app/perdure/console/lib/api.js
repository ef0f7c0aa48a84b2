// Calls to the API. The key travels only in a header. A read outlasts an outage; a write is sent once.

import { parse } from "./json.js";
import { session } from "./session.js";

export const BASE = new URL("../../v1/", import.meta.url);
/** An error of the server's own may be there to stay, unlike an outage. */
const MOST_TRIES_AFTER_500 = 3;
const PATIENCE_MS = 40_000;

export class Problem extends Error {
  constructor(status, detail, code) {
    super(detail);
    Object.assign(this, { status, code });
  }

  get mayPass() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

/** A template tag that escapes what it is given: path`executions/${id}`. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

/** Empty values are left out, and a list repeats its name. */
export const queryOf = (values) =>
  new URLSearchParams(
    Object.entries(values)
      .flatMap(([name, value]) => [value].flat().map((each) => [name, each]))
      .filter(([, value]) => value),
  );

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

let failing = 0;
const countFailing = (change) =>
  dispatchEvent(new CustomEvent("connection", { detail: (failing += change) === 0 }));

/** Repeats `attempt` for as long as it meets an outage. Meanwhile the frame says so. */
export async function persist(signal, attempt) {
  let [tries, bugs] = [0, 0];
  try {
    for (;;) {
      signal?.throwIfAborted();
      try {
        return await attempt();
      } catch (error) {
        if (!error.mayPass) throw error;
        if (error.status === 500 && ++bugs === MOST_TRIES_AFTER_500) throw error;
        if (++tries === 1) countFailing(1);
        await pause(Math.min(250 * 2 ** tries, 2000));
      }
    }
  } finally {
    if (tries) countFailing(-1);
  }
}

/** Makes one request, and gives what `read` makes of its response. Throws a Problem. */
export async function send(route, options = {}, read = (response) => response) {
  const { query = {}, body, method = body ? "POST" : "GET", bearer = session.key } = options;
  const url = new URL(route, BASE);
  url.search = queryOf(query);
  const signal = AbortSignal.any([session.signal, options.signal].filter(Boolean));
  const impatience = new AbortController();
  const timer = setTimeout(() => impatience.abort(), PATIENCE_MS);
  try {
    const response = await fetch(url, {
      method,
      headers: { authorization: `Bearer ${bearer}` },
      body: body && JSON.stringify(body),
      cache: "no-store",
      signal: AbortSignal.any([signal, impatience.signal]),
    });
    if (response.ok) return await read(response);
    const { detail, code } = await response.json().catch(() => ({}));
    if (response.status === 401 && bearer === session.key) session.end(explainSignOut(detail));
    throw new Problem(response.status, detail ?? `The server answered ${response.status}.`, code);
  } catch (error) {
    if (error instanceof Problem) throw error;
    signal.throwIfAborted();
    throw new Problem(0, "The server cannot be reached.");
  } finally {
    clearTimeout(timer);
  }
}

function explainSignOut(detail = "") {
  const whose = session.caller ? `${session.caller.name} was` : "You were";
  const cause = /expired|token/.test(detail) ? detail : "The key has been revoked or replaced.";
  return `${whose} signed out. ${cause}`;
}

/** As `send`, but a GET is repeated until the server answers it. */
export function request(route, options = {}, read) {
  if (options.body || options.method) return send(route, options, read);
  const signal = AbortSignal.any([session.signal, options.signal].filter(Boolean));
  return persist(signal, () => send(route, { ...options, signal }, read));
}

const json = async (response) => parse(await response.text());
export const get = (route, query, signal) => request(route, { query, signal }, json);
export const post = (route, body = {}) => request(route, { body }, json);
export const put = (route, body) => request(route, { body, method: "PUT" }, json);
