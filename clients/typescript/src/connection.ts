/** HTTP with retries, and streams that resume. */

import { Credential, type TokenSource } from "./credential.js";
import type { Event, Problem } from "./types.js";

export interface Options {
  url: string;
  /** For servers only. A browser uses a token. */
  key?: string;
  /** A user's token, or a function that fetches one: at first, and whenever it is refused. */
  token?: string | TokenSource;
  /** How often a request that failed is tried again. By default 10, or about half a minute. */
  retries?: number;
  /** How long the server may be silent. By default a minute. */
  timeoutMs?: number;
}

export interface FollowOptions {
  /** In place of a key. Its events are the public ones, with only their public fields. */
  token?: string;
  /** Stops following. The execution goes on. */
  signal?: AbortSignal;
  /** In place of the client's. With `Infinity`, it outlasts any outage. */
  retries?: number;
  /** Called with false when the stream is lost, and with true when it is open. */
  onConnection?: (isConnected: boolean) => void;
}

interface SendOptions {
  idempotencyKey?: string;
  /** False for a request that must not arrive twice. */
  isRepeatable?: boolean;
}

export class PerdureError extends Error {
  override name = "PerdureError";

  /** `status` is undefined when no answer came. */
  constructor(
    readonly code: string,
    message: string,
    readonly status?: number,
    /** In seconds, if the server said when to try again. */
    readonly retryAfter = 0,
  ) {
    super(message);
  }
}

const MAY_PASS = [429, 502, 503, 504];
/** Told to wait for longer, as by a spending cap, it gives up at once. */
const MAX_RETRY_AFTER = 60;
const LAST_EVENTS = ["execution.completed", "execution.failed", "execution.cancelled"];

export class Connection {
  #options: { url: string; retries: number; timeoutMs: number };
  #credential: Credential;

  constructor({ url, key = "", token, retries = 10, timeoutMs = 60_000 }: Options) {
    if (!/^https?:\/\/[^/]/.test(url)) {
      throw new TypeError(`The URL must look like http://HOST:PORT, not ${JSON.stringify(url)}.`);
    }
    this.#options = { url: url.replace(/\/+$/, ""), retries, timeoutMs };
    if (key && token) throw new TypeError("Give a key or a token, not both.");
    this.#credential = new Credential(token ?? key);
  }

  async send<T>(method: string, path: string, body?: unknown, options?: SendOptions): Promise<T> {
    const { idempotencyKey, isRepeatable = true } = options ?? {};
    const headers = new Headers();
    if (body !== undefined) headers.set("content-type", "application/json");
    if (idempotencyKey !== undefined) headers.set("idempotency-key", idempotencyKey);
    const init = { method, headers, body: JSON.stringify(body) };
    for (let failures = 0; ; failures++) {
      try {
        const signal = AbortSignal.timeout(this.#options.timeoutMs);
        return await (await this.#open(path, { ...init, signal }, "application/json")).json();
      } catch (error) {
        await this.#recover(error, failures, isRepeatable ? this.#options.retries : 0);
      }
    }
  }

  /** Every event once, to the last, however often the connection breaks. */
  async *events(path: string, options: FollowOptions): AsyncGenerator<Event> {
    const { token, signal, retries = this.#options.retries, onConnection } = options;
    const query = new URLSearchParams(token === undefined ? {} : { token });
    const credential = token === undefined ? this.#credential : new Credential("");
    for (let failures = 0; ; failures++) {
      signal?.throwIfAborted();
      const attempt = new AbortController();
      const hangUp = () => attempt.abort();
      signal?.addEventListener("abort", hangUp);
      const patiently = <T>(work: Promise<T>) => {
        const timer = setTimeout(hangUp, this.#options.timeoutMs);
        return work.finally(() => clearTimeout(timer));
      };
      try {
        const init = { signal: attempt.signal };
        const opening = this.#open(`${path}?${query}`, init, "text/event-stream", credential);
        const response = await patiently(opening);
        failures = 0;
        onConnection?.(true);
        const reader = response.body!.pipeThrough(new TextDecoderStream()).getReader();
        for await (const event of readEvents(() => patiently(reader.read()))) {
          signal?.throwIfAborted();
          yield event;
          if (LAST_EVENTS.includes(event.type)) return;
          query.set("after", String(event.id));
        }
        throw new Error("the stream ended early");
      } catch (error) {
        signal?.throwIfAborted();
        onConnection?.(false);
        await this.#recover(error, failures, retries, signal);
      } finally {
        signal?.removeEventListener("abort", hangUp);
        hangUp();
      }
    }
  }

  async #open(
    path: string,
    init: RequestInit,
    mediaType: string,
    credential = this.#credential,
  ): Promise<Response> {
    const response = await credential.fetch(this.#options.url + path, init);
    const { ok, status, headers } = response;
    if (ok && headers.get("content-type")?.startsWith(mediaType)) return response;
    const problem: Partial<Problem> | null = await response.json().catch(() => null);
    if (ok) throw new PerdureError("not_perdure", "What answers there is not Perdure.", status);
    const [code, detail] = [problem?.code ?? "http_error", problem?.detail ?? `HTTP ${status}.`];
    throw new PerdureError(code, detail, status, Number(headers.get("retry-after")) || 0);
  }

  /** Pauses if it is worth another try, and otherwise throws. */
  async #recover(
    error: unknown,
    failures: number,
    retries: number,
    signal?: AbortSignal,
  ): Promise<void> {
    const askedToWait = error instanceof PerdureError ? error.retryAfter : 0;
    const isSpent = failures >= retries || askedToWait > MAX_RETRY_AFTER;
    if (error instanceof PerdureError) {
      if (isSpent || !MAY_PASS.includes(error.status ?? 0)) throw error;
    } else if (isSpent) {
      throw new PerdureError("unreachable", `No answer from ${this.#options.url}: ${error}`);
    }
    const ceiling = Math.min(250 * 2 ** failures, 5000);
    await pause(Math.max(ceiling * (0.5 + Math.random() / 2), askedToWait * 1000), signal);
  }
}

/** It ends early if the signal aborts. */
function pause(ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const end = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", end);
      resolve();
    };
    const timer = setTimeout(end, ms);
    signal?.addEventListener("abort", end);
  });
}

/** A line that was cut short is dropped. */
async function* readEvents(
  read: () => Promise<ReadableStreamReadResult<string>>,
): AsyncGenerator<Event> {
  let rest = "";
  for (let block = await read(); !block.done; block = await read()) {
    const lines = block.value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop()!;
    for (const line of lines) if (line.startsWith("data:")) yield JSON.parse(line.slice(5));
  }
}
