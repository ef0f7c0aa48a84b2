// A page that holds one thread through AG-UI's own client.
import { HttpAgent } from "@ag-ui/client";

let agent;
let running;

export function open({ url, key, state }) {
  agent = new HttpAgent({ url, headers: { authorization: `Bearer ${key}` }, initialState: state });
}

/** `answer` goes to every interrupt of the run before, and `keep` drops the later messages. */
export function start({ message, answer, keep, ...parameters }) {
  if (keep !== undefined) agent.setMessages(agent.messages.slice(0, keep));
  if (message) agent.addMessage({ id: crypto.randomUUID(), ...message });
  if (answer) {
    parameters.resume = agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, ...answer }));
  }
  const events = [];
  running = agent
    .runAgent(parameters, { onEvent: ({ event }) => void events.push(event) })
    .then(() => ({ events, messages: agent.messages, state: agent.state }));
}

export function run(options) {
  start(options);
  return running;
}

export function stop() {
  agent.abortRun();
  return running;
}
