import { Answer, type Update } from "./answer.js";
import { Connection, type FollowOptions, type Options } from "./connection.js";
import { buildPath } from "./paths.js";
import { Agents, Inbox, Sessions, Users } from "./resources.js";
import type {
  BulkRetry,
  BulkRetryRequest,
  Execution,
  ExecutionRequest,
  ExecutionSummary,
  ForkRequest,
  ModelRequest,
  Page,
  Query,
  RetryRequest,
  Token,
} from "./types.js";

export class Perdure {
  readonly users: Users;
  readonly sessions: Sessions;
  readonly inbox: Inbox;
  readonly agents: Agents;
  #connection: Connection;

  constructor(options: Options) {
    this.#connection = new Connection(options);
    this.users = new Users(this.#connection);
    this.sessions = new Sessions(this.#connection);
    this.inbox = new Inbox(this.#connection);
    this.agents = new Agents(this.#connection);
  }

  async start(request: ExecutionRequest, idempotencyKey = randomKey()): Promise<Execution> {
    return this.#connection.send("POST", "/v1/executions", request, { idempotencyKey });
  }

  async get(id: string): Promise<Execution> {
    return this.#connection.send("GET", route(id));
  }

  /** Lists executions, newest first. */
  async list(query: Query<"/v1/executions"> = {}): Promise<Page<Execution>> {
    return this.#connection.send("GET", buildPath(["executions"], query));
  }

  /** Finds executions by what they were asked, did or answered. A short page may have a cursor. */
  async search(query: Query<"/v1/search/executions">): Promise<Page<ExecutionSummary>> {
    return this.#connection.send("GET", buildPath(["search", "executions"], query));
  }

  /** Lists what each attempt sent to a model, oldest first. */
  async requests(
    id: string,
    query: Query<"/v1/executions/{id}/requests"> = {},
  ): Promise<Page<ModelRequest>> {
    return this.#connection.send("GET", buildPath(["executions", id, "requests"], query));
  }

  /** Unless it is forced, a workflow goes on until it has undone its writes. */
  async cancel(id: string, { force = false } = {}): Promise<Execution> {
    return this.#connection.send("POST", `${route(id)}/cancel${force ? "?force=true" : ""}`);
  }

  /** Starts a failed execution again from where it failed. */
  async retry(
    id: string,
    request: RetryRequest = {},
    idempotencyKey = randomKey(),
  ): Promise<Execution> {
    return this.#connection.send("POST", `${route(id)}/retry`, request, { idempotencyKey });
  }

  /** Runs an execution again from a step or its beginning, perhaps on another model or agent. */
  async fork(
    id: string,
    request: ForkRequest = {},
    idempotencyKey = randomKey(),
  ): Promise<Execution> {
    return this.#connection.send("POST", `${route(id)}/fork`, request, { idempotencyKey });
  }

  /** Retries every failed execution that matches and has not been retried. */
  async retryFailed(request: BulkRetryRequest = {}): Promise<BulkRetry> {
    // Sent again after a lost reply, it would also retry those of its own retries that failed.
    return this.#connection.send("POST", "/v1/executions/retry", request, { isRepeatable: false });
  }

  /** Gives guidance to a running agent or task, which gets it at its next turn. */
  async guide(id: string, text: string, idempotencyKey = randomKey()): Promise<Execution> {
    return this.#connection.send("POST", `${route(id)}/guidance`, { text }, { idempotencyKey });
  }

  /** Rates an answer from -1 to 1, in place of any earlier rating. */
  async rate(id: string, score: number, comment?: string): Promise<Execution> {
    return this.#connection.send("POST", `${route(id)}/feedback`, { score, comment });
  }

  /** Replaces some secrets of an execution that has not ended, and names all that it holds. */
  async renewSecrets(id: string, secrets: Record<string, string>): Promise<{ names: string[] }> {
    return this.#connection.send("PUT", `${route(id)}/secrets`, { secrets });
  }

  /** For a browser to follow this one execution. */
  async token(id: string, expiresInSeconds?: number): Promise<Token> {
    return this.#connection.send("POST", `${route(id)}/token`, { expires_in: expiresInSeconds });
  }

  /** From the first event to the last, each with the answer so far. */
  async *follow<T = unknown>(id: string, options: FollowOptions = {}): AsyncGenerator<Update<T>> {
    const answer = new Answer<T>();
    const events = this.#connection.events(`${route(id)}/stream`, options);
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
