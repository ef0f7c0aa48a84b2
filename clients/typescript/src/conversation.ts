/** One session as state that any framework can render: a snapshot, and a way to subscribe. */

import type { Perdure } from "./client.js";
import { PerdureError } from "./connection.js";
import { applyQuestion, applyUpdate, beginTurn, dropItem, isOpen, readTurn } from "./turn.js";
import type { ConversationTurn } from "./turn.js";
import type { Attachment, ExecutionRequest, Page, Turn } from "./types.js";

export interface ConversationOptions {
  /** The stored agent that is asked. */
  agent: string;
  /** The session's name. It is made by the first message. */
  session: string;
  /** By default `alongside`, so that a turn that waits for a person does not hold up the next. */
  onBusy?: ExecutionRequest["on_busy"];
  /** How many turns are loaded at a time. By default 20. */
  pageSize?: number;
}

/** It is never changed, and shares its unchanged turns with the one before. */
export interface Snapshot {
  /** Oldest first. */
  readonly turns: readonly ConversationTurn[];
  readonly isLoaded: boolean;
  /** Whether `loadEarlier` would find more. */
  readonly hasEarlier: boolean;
  /** Whether an answer is under way, which `stop` would end. */
  readonly isAnswering: boolean;
  /** Whether a stream was lost, and is being tried again. */
  readonly isReconnecting: boolean;
  /** Why a turn can no longer be followed. `load` tries again. */
  readonly error: Error | null;
}

type Message = { input: string; attachments?: Attachment[] };
/** These may come before the input guards have run. */
const FIRST_EVENTS = /^(execution\.(queued|started|resumed)|model\.waiting)$/;
const MAX_PAGE_SIZE = 1000;

export class Conversation {
  #client: Perdure;
  #options: Required<ConversationOptions>;
  #snapshot: Snapshot = {
    turns: [],
    isLoaded: false,
    hasEarlier: false,
    isAnswering: false,
    isReconnecting: false,
    error: null,
  };
  #listeners = new Set<() => void>();
  #cursor: string | null = null;
  #queue: Promise<unknown> = Promise.resolve();
  #isClosed = false;
  #keysMade = 0;
  // Each of these is by a turn's key.
  #sent = new Map<string, Message>();
  #followed = new Map<string, AbortController>();
  #disconnected = new Set<string>();
  #refused = new Set<string>();
  /** The last event of each execution that was waiting when it was loaded. */
  #waitingAt = new Map<string, number>();

  /** It makes no request until `load` or `send` is called. */
  constructor(client: Perdure, options: ConversationOptions) {
    const { agent, session, onBusy = "alongside", pageSize = 20 } = options;
    this.#client = client;
    this.#options = { agent, session, onBusy, pageSize };
  }

  readonly getSnapshot = (): Snapshot => this.#snapshot;

  /** Calls the listener after each change, until the returned function is called. */
  readonly subscribe = (listener: () => void): (() => void) => {
    this.#listeners.add(listener);
    return () => void this.#listeners.delete(listener);
  };

  /** Reads the newest turns, in place of those that it has, and follows the open ones. */
  load(): Promise<void> {
    this.#isClosed = false;
    return this.#enqueue(async () => {
      const stored = await this.#readPage(null);
      const known = new Map(this.#snapshot.turns.map((turn) => [turn.id, turn]));
      const turns = stored.map((turn) => {
        const old = known.get(turn.id);
        if (!old) return turn;
        if (this.#followed.has(old.key)) return old;
        return { ...turn, key: old.key, question: turn.question ?? old.question };
      });
      this.#refused.clear();
      this.#publish({ turns: [...turns, ...this.#listUnsent()], isLoaded: true, error: null });
    });
  }

  /** Puts the page of turns before the oldest one in front of it. */
  loadEarlier(): Promise<void> {
    return this.#enqueue(async () => {
      if (this.#cursor === null) return;
      const earlier = await this.#readPage(this.#cursor);
      this.#publish({ turns: [...earlier, ...this.#snapshot.turns] });
    });
  }

  /** Shows the message at once, and resolves when the server has it. If that fails, it is gone. */
  send(input: string, attachments?: Attachment[]): Promise<void> {
    const turn = beginTurn(this.#makeKey(), input);
    this.#publish({ turns: [...this.#snapshot.turns, turn] });
    return this.#enqueue(async () => {
      try {
        const started = await this.#start(turn, { input, attachments });
        this.#change(turn.key, () => started);
      } catch (error) {
        this.#publish({ turns: this.#snapshot.turns.filter(({ key }) => key !== turn.key) });
        throw error;
      }
    });
  }

  /** Asks something else in a turn's place. That turn and all after it leave the history. */
  edit(key: string, input: string): Promise<void> {
    return this.#enqueue(() => this.#replace(key, { ...this.#sent.get(key), input }));
  }

  /** Asks a turn's question again, in its place. */
  regenerate(key: string): Promise<void> {
    return this.#enqueue(() => {
      const input = this.#find(key).question;
      if (input === null) throw new TypeError("The turn's question is not known. Edit it instead.");
      return this.#replace(key, this.#sent.get(key) ?? { input });
    });
  }

  /** Cancels one turn, or else all whose answers are under way. Those that wait are left. */
  stop(key?: string): Promise<void> {
    return this.#enqueue(async () => {
      const turns = key ? [this.#find(key)] : this.#snapshot.turns.filter(isUnderWay);
      // The newest goes first, or cancelling each would start the next.
      for (const { id } of turns.reverse()) if (id) await this.#client.cancel(id);
    });
  }

  /** Rates a turn's answer from -1 to 1. */
  rate(key: string, score: number, comment?: string): Promise<void> {
    return this.#enqueue(async () => {
      await this.#client.rate(this.#find(key).id!, score, comment);
      this.#change(key, (turn) => ({ ...turn, score }));
    });
  }

  /** Answers a pending question. */
  answer(itemId: string, value: unknown): Promise<void> {
    return this.#resolve(itemId, this.#client.inbox.answer(itemId, value));
  }

  approve(itemId: string): Promise<void> {
    return this.#resolve(itemId, this.#client.inbox.approve(itemId));
  }

  /** The model is told the reason. */
  deny(itemId: string, reason?: string): Promise<void> {
    return this.#resolve(itemId, this.#client.inbox.deny(itemId, { reason }));
  }

  /** Stops following, until the next `load`. The executions go on. */
  close(): void {
    this.#isClosed = true;
    this.#publish({});
  }

  /** Runs requests one at a time, so that the server sees them in the order they were made. */
  #enqueue(work: () => Promise<void>): Promise<void> {
    const done = this.#queue.then(work);
    this.#queue = done.catch(() => {}); // its caller gets the error
    return done;
  }

  async #readPage(cursor: string | null): Promise<ConversationTurn[]> {
    const page = await this.#listTurns(this.#options.pageSize, cursor);
    const turns = page.items.map((turn) => readTurn(turn, this.#agentName)).reverse();
    const completed = await Promise.all(turns.map((turn) => this.#readPending(turn)));
    this.#cursor = page.next_cursor;
    return completed;
  }

  async #readPending(turn: ConversationTurn): Promise<ConversationTurn> {
    if (turn.status !== "waiting") return turn;
    const { id, status, last_event_id } = await this.#client.get(turn.id!);
    if (status !== "waiting") return turn;
    const { items } = await this.#client.inbox.list({ execution_id: id, status: "pending" });
    this.#waitingAt.set(id, last_event_id);
    return { ...turn, pending: items };
  }

  async #listTurns(limit: number, cursor?: string | null): Promise<Page<Turn>> {
    try {
      const query = { order: "newest", limit, cursor } as const;
      return await this.#client.sessions.turns(this.#options.session, query);
    } catch (error) {
      if (!(error instanceof PerdureError && error.code === "not_found")) throw error;
      return { items: [], next_cursor: null };
    }
  }

  async #start(
    turn: ConversationTurn,
    message: Message,
    replaces?: string | null,
  ): Promise<ConversationTurn> {
    const { agent, session, onBusy } = this.#options;
    const request = { agent, session, on_busy: onBusy, ...message, ...(replaces && { replaces }) };
    const { id } = await this.#client.start(request);
    this.#sent.set(turn.key, message);
    return { ...turn, id, status: "queued" };
  }

  async #replace(key: string, message: Message): Promise<void> {
    const { id } = this.#find(key);
    const started = await this.#start(beginTurn(this.#makeKey(), message.input), message, id);
    const { turns } = this.#snapshot;
    const kept = turns.slice(0, turns.indexOf(this.#find(key)));
    this.#publish({ turns: [...kept, started, ...this.#listUnsent()] });
  }

  async #resolve(itemId: string, request: Promise<unknown>): Promise<void> {
    await request;
    this.#publish({ turns: this.#snapshot.turns.map((turn) => dropItem(turn, itemId)) });
  }

  async #follow(key: string, id: string, signal: AbortSignal): Promise<void> {
    const onConnection = (isConnected: boolean) => {
      this.#disconnected[isConnected ? "delete" : "add"](key);
      this.#publish({});
    };
    let hasReadQuestion = this.#find(key).isQuestionStored;
    const waitingAt = this.#waitingAt.get(id) ?? 0;
    try {
      const updates = this.#client.follow(id, { signal, retries: Infinity, onConnection });
      for await (const update of updates) {
        if (!hasReadQuestion && !FIRST_EVENTS.test(update.event.type)) {
          hasReadQuestion = true;
          void this.#readQuestion(key, id);
        }
        this.#change(key, (turn) => {
          // Events from before the wait bring the answer so far, but must not reopen a question.
          const { status, pending } = turn;
          const changed = applyUpdate(turn, update, this.#agentName);
          return update.event.id <= waitingAt ? { ...changed, status, pending } : changed;
        });
      }
    } catch (error) {
      if (signal.aborted) return;
      this.#followed.delete(key);
      this.#disconnected.delete(key);
      this.#refused.add(key);
      this.#publish({ error: error as Error });
    }
  }

  async #readQuestion(key: string, id: string): Promise<void> {
    const { turns } = this.#snapshot;
    const fromEnd = turns.length - turns.findIndex((turn) => turn.key === key);
    // With room for turns that were added elsewhere. If it fails, the typed text stays.
    const page = await this.#listTurns(Math.min(fromEnd + 5, MAX_PAGE_SIZE)).catch(() => null);
    const stored = page?.items.find((turn) => turn.execution_id === id);
    if (stored) this.#change(key, (turn) => applyQuestion(turn, stored));
  }

  #change(key: string, change: (turn: ConversationTurn) => ConversationTurn): void {
    const turns = this.#snapshot.turns.map((turn) => (turn.key === key ? change(turn) : turn));
    this.#publish({ turns });
  }

  #publish(changes: Partial<Snapshot>): void {
    const next = { ...this.#snapshot, ...changes };
    const open = this.#isClosed ? [] : next.turns.filter(isOpen);
    for (const [key, following] of this.#followed) {
      if (open.some((turn) => turn.key === key)) continue;
      following.abort();
      this.#followed.delete(key);
      this.#disconnected.delete(key);
    }
    this.#snapshot = {
      ...next,
      hasEarlier: this.#cursor !== null,
      isAnswering: next.turns.some(isUnderWay),
      isReconnecting: this.#disconnected.size > 0,
    };
    for (const { key, id } of open) {
      if (!id || this.#followed.has(key) || this.#refused.has(key)) continue;
      const following = new AbortController();
      this.#followed.set(key, following);
      void this.#follow(key, id, following.signal);
    }
    for (const listener of [...this.#listeners]) listener();
  }

  #find(key: string): ConversationTurn {
    const turn = this.#snapshot.turns.find((each) => each.key === key);
    if (!turn) throw new TypeError(`The conversation has no turn ${JSON.stringify(key)}.`);
    return turn;
  }

  #listUnsent(): ConversationTurn[] {
    return this.#snapshot.turns.filter((turn) => turn.id === null);
  }

  #makeKey(): string {
    return `sent_${++this.#keysMade}`;
  }

  get #agentName(): string {
    return this.#options.agent.replace(/@.*/, "");
  }
}

function isUnderWay(turn: ConversationTurn): boolean {
  return isOpen(turn) && turn.status !== "waiting";
}
