import { Answer, type Update } from "./answer.js";
import { Connection, type Options } from "./connection.js";
import type { Execution, ExecutionRequest, Token } from "./types.js";

export interface FollowOptions {
  /** In place of a key. Its events are the public ones, with only their public fields. */
  token?: string;
  /** Stops following. The execution goes on. */
  signal?: AbortSignal;
}

export class Perdure {
  #connection: Connection;

  constructor(options: Options) {
    this.#connection = new Connection(options);
  }

  async start(request: ExecutionRequest, idempotencyKey = randomKey()): Promise<Execution> {
    return this.#connection.send("POST", "/v1/executions", request, idempotencyKey);
  }

  async get(id: string): Promise<Execution> {
    return this.#connection.send("GET", route(id));
  }

  /** Unless it is forced, a workflow goes on until it has undone its writes. */
  async cancel(id: string, { force = false } = {}): Promise<Execution> {
    return this.#connection.send("POST", `${route(id)}/cancel${force ? "?force=true" : ""}`);
  }

  /** For a browser to follow this one execution. */
  async token(id: string, expiresInSeconds?: number): Promise<Token> {
    return this.#connection.send("POST", `${route(id)}/token`, { expires_in: expiresInSeconds });
  }

  /** From the first event to the last, each with the answer so far. */
  async *follow<T = unknown>(id: string, options: FollowOptions = {}): AsyncGenerator<Update<T>> {
    const answer = new Answer<T>();
    const events = this.#connection.events(`${route(id)}/stream`, options.token, options.signal);
    for await (const event of events) yield answer.apply(event);
  }
}

function route(id: string): string {
  if (!/^ex_\w+$/.test(id)) throw new TypeError(`${JSON.stringify(id)} is not an execution's id.`);
  return `/v1/executions/${id}`;
}

/** Not `randomUUID`, which pages served over plain HTTP lack. */
function randomKey(): string {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}
