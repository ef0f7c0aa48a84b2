// A page that holds one chat through the class behind the AI SDK's `useChat`, without React.
import {
  AbstractChat,
  DefaultChatTransport,
  lastAssistantMessageIsCompleteWithApprovalResponses,
  lastAssistantMessageIsCompleteWithToolCalls,
} from "ai";

class Chat extends AbstractChat {}

let chat;
let called;
let running;

export function open({ url, key, id, tools, messages = [] }) {
  const state = {
    status: "ready",
    messages,
    pushMessage: (message) => state.messages.push(structuredClone(message)),
    popMessage: () => state.messages.pop(),
    replaceMessage: (index, message) => (state.messages[index] = structuredClone(message)),
    snapshot: structuredClone,
  };
  const headers = { authorization: `Bearer ${key}` };
  const transport = new DefaultChatTransport({ api: url, headers, body: { tools } });
  called = [];
  chat = new Chat({ id, state, transport, onToolCall: ({ toolCall }) => void called.push(toolCall) });
}

export function look() {
  const { id, status, messages, error } = chat;
  return { id, status, messages, error: error?.message ?? null, called };
}

export function start(message) {
  running = chat.sendMessage(message);
}

export async function send(message) {
  start(message);
  return finish();
}

export async function finish() {
  await running;
  return look();
}

export async function stop() {
  await chat.stop();
  return finish();
}

export function resume() {
  running = chat.resumeStream();
}

export async function regenerate() {
  await chat.regenerate();
  return look();
}

export async function decide(response) {
  await chat.addToolApprovalResponse(response);
  return sendIf(lastAssistantMessageIsCompleteWithApprovalResponses);
}

export async function give(result) {
  await chat.addToolOutput(result);
  return sendIf(lastAssistantMessageIsCompleteWithToolCalls);
}

/** Does what `sendAutomaticallyWhen` does, and waits for the reply. */
async function sendIf(isComplete) {
  if (isComplete(chat)) await chat.sendMessage();
  return look();
}
