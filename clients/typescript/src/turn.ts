/** A conversation's turn, as its history and its events make it. This does no I/O. */

import type { Update } from "./answer.js";
import type { InboxItem, Source, Status, Turn } from "./types.js";

/** A question and its answer. */
export interface ConversationTurn {
  /** Names the turn in a conversation's methods, and in a rendered list. It never changes. */
  readonly key: string;
  /** Its execution's, or `turn_...` if the session was seeded with it. Null while `sending`. */
  readonly id: string | null;
  readonly status: Status | "sending";
  /** Null if it was typed elsewhere and the input guards have not passed it. */
  readonly question: string | null;
  /** Whether `question` is what the session keeps, and no longer what was typed. */
  readonly isQuestionStored: boolean;
  readonly answer: string;
  /** The declared output so far, of a turn that was followed. */
  readonly data: unknown;
  /** Null until a handoff or the answer shows who it is. */
  readonly answeredBy: string | null;
  readonly sources: readonly Source[];
  /** The questions and confirmations that wait for the user. */
  readonly pending: readonly InboxItem[];
  readonly score: number | null;
  /** The code of its error, if it failed while it was followed. */
  readonly errorCode: string | null;
}

// What a session's history holds for the model's sake, in place of words that nobody said.
const UNCHECKED = "[This was not passed by the guards.]";
const NO_INPUT = "[No input.]";
const NO_ANSWER = /^\[No answer\.\]$/;
const UNFINISHED = /\s*\[This turn (was cancelled|failed) before it was finished\.\]$/;

const TRANSFER = "transfer_to_";
const OWN_CALL = /^(handoff\/\d+\/)?turn\/\d+\/call\/\d+$/;

export function isOpen({ status }: ConversationTurn): boolean {
  return !["completed", "failed", "cancelled"].includes(status);
}

export function beginTurn(key: string, question: string | null): ConversationTurn {
  return {
    key,
    id: null,
    status: "sending",
    question,
    isQuestionStored: false,
    answer: "",
    data: undefined,
    answeredBy: null,
    sources: [],
    pending: [],
    score: null,
    errorCode: null,
  };
}

/** `agent` is who answered if nobody took over. */
export function readTurn(stored: Turn, agent: string): ConversationTurn {
  const status = stored.status ?? "completed";
  const answers = stored.messages.filter((each) => each.role === "assistant" && each.text);
  const answer = answers.map((each) => each.text).join("\n\n");
  return {
    ...applyQuestion(beginTurn(stored.execution_id, null), stored),
    id: stored.execution_id,
    status,
    answer: answer.replace(status === "completed" ? NO_ANSWER : UNFINISHED, ""),
    answeredBy: stored.answered_by ?? (status === "completed" ? agent : null),
    sources: stored.sources,
    score: stored.feedback?.score ?? null,
  };
}

/** Takes the stored question, once the input guards have passed it. */
export function applyQuestion(turn: ConversationTurn, stored: Turn): ConversationTurn {
  const text = stored.messages[0]?.text ?? "";
  if (text === UNCHECKED) return turn;
  return { ...turn, question: text === NO_INPUT ? "" : text, isQuestionStored: true };
}

export function applyUpdate(
  earlier: ConversationTurn,
  { event, status, text, data }: Update<unknown>,
  agent: string,
): ConversationTurn {
  const turn = { ...earlier, status, answer: text, data };
  switch (event.type) {
    case "inbox.opened":
      return { ...turn, pending: [...dropItem(turn, event.item.id).pending, event.item] };
    case "inbox.resolved":
      return dropItem(turn, event.item.id);
    case "action.finished": {
      const { action, step, status } = event.record;
      const isHandoff = status === "success" && action.startsWith(TRANSFER) && OWN_CALL.test(step);
      return isHandoff ? { ...turn, answeredBy: action.slice(TRANSFER.length) } : turn;
    }
    case "execution.completed":
    case "execution.failed":
    case "execution.cancelled": {
      const { answered_by, sources, error } = event.execution;
      return {
        ...turn,
        answeredBy: answered_by ?? (status === "completed" ? agent : turn.answeredBy),
        sources: sources ?? [],
        pending: [],
        errorCode: status === "failed" ? (error?.code ?? null) : null,
      };
    }
  }
  return turn;
}

export function dropItem(turn: ConversationTurn, id: string): ConversationTurn {
  const pending = turn.pending.filter((item) => item.id !== id);
  return pending.length === turn.pending.length ? turn : { ...turn, pending };
}
