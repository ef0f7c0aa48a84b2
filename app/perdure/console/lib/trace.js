// Folds an execution's events into what the pages show. It knows nothing of the DOM.

import { isObject } from "./json.js";

const STATUS_AFTER = { started: "running", resumed: "running", waiting: "waiting" };
const OPEN = ["running", "waiting"];
const NOTES = {
  "execution.resumed": () => "Resumed by a worker",
  "strategy.chosen": (event) => `Chose ${event.strategy}: ${event.reason}`,
  "flow.signal": (event) => `Signal ${event.name}`,
  "flow.published": () => "Published a value",
  "flow.sealed": () => "Closed to signals",
  "context.retrieved": (event) => `Retrieved ${event.items.length} passages`,
  "context.compacted": (event) =>
    `Compacted the prompt: cut ${event.cut_results} results, dropped ${event.dropped_turns} turns and ${event.dropped_calls} calls`,
  "model.waiting": (event) => `Waiting for the provider of ${event.alias}`,
  "memory.recalled": (event) => `Recalled ${event.facts.length} facts`,
  "skill.disclosed": (event) => `Read ${event.path ?? "the instructions"} of ${event.skill}`,
  "skill.withheld": (event) => `Withheld ${event.skill}: ${event.reason}`,
  "resource.failed": (event) => `${event.resource} failed: ${event.error.message}`,
};

const CALL = /^(.*?)(?:handoff\/(\d+)\/)?turn\/\d+\/call\/\d+$/;
const MAP_ITEM = /\/@item\/(\d+)$/;
const outerOf = (name) => name.slice(0, Math.max(name.lastIndexOf("/"), 0));

const hasChildren = (value) =>
  (isObject(value) || Array.isArray(value)) && Object.keys(value).length > 0;

export class Trace {
  status = "queued";
  usage = { model_requests: 0, input_tokens: 0, output_tokens: 0, cost_usd: null };
  /** Model attempts, action calls, flow steps, waits and notes, in the order they began. */
  spans = [];
  /** The spans that are within no other. Each span has its `children` and its `depth`. */
  roots = [];
  /** What it waits for, while it is waiting. */
  waits = [];
  /** The model attempt that is, or is writing, the answer. */
  answer = null;
  /** The execution, once it has ended. */
  ended = null;
  /** Counts the task board's changes. */
  revision = 0;
  #latest = new Map();
  /** By a step's name, or by the start of one, the span that everything under that name is in. */
  #parents = new Map();

  apply(event) {
    const [family, verb] = event.type.split(".");
    this.now = Date.parse(event.at);
    this.start ??= this.now;
    if (Object.hasOwn(NOTES, event.type)) {
      this.#open("note", event, NOTES[event.type](event), { end: this.now, status: null, event });
    }
    if (family === "execution") this.#execution(verb, event);
    else if (family === "model") this.#model(verb, event);
    else if (family === "action") this.#action(event);
    else if (family === "inbox") this.#inbox(event);
    else if (family === "step") this.#step(verb, event);
    else if (family === "task") this.revision = event.revision;
    else this.#writing(event);
  }

  #open(type, { step }, title, more, key = step) {
    const span = { type, step, title, start: this.now, status: "running", version: 0, ...more };
    const isParent = type === "step" || type === "item";
    const parent = this.#findParent(isParent ? outerOf(step) : (step ?? ""));
    Object.assign(span, { parent, children: [], depth: parent ? parent.depth + 1 : 0 });
    (parent?.children ?? this.roots).push(span);
    if (isParent) this.#parents.set(step, span);
    this.spans.push(span);
    this.#latest.set(`${type} ${key}`, span);
    return span;
  }

  /** The nearest step, delegate, handoff or map's item that the name is within. */
  #findParent(name) {
    for (; name; name = outerOf(name)) {
      if (this.#parents.has(name)) return this.#parents.get(name);
      const [, index] = name.match(MAP_ITEM) ?? [];
      if (index) return this.#open("item", { step: name }, `Item ${index}`, { status: null });
    }
    return null;
  }

  /** Makes a call the parent of the delegate that it runs, or of the agent that it hands over to. */
  #adopt(span, { step, action, effect, status }) {
    this.#parents.set(`${step}/@agent`, span);
    const [isCall, agent, handoffs = 0] = step.match(CALL) ?? [];
    if (isCall && action.startsWith("transfer_to_") && effect === "read" && status === "success") {
      const name = `${agent}handoff/${Number(handoffs) + 1}`;
      // Of several in one turn, the first counts.
      const earlier = this.#parents.get(name)?.step ?? "";
      if (outerOf(earlier) !== outerOf(step)) this.#parents.set(name, span);
    }
  }

  /** The latest span with that key, marked as changed. */
  #touch(type, key) {
    const span = this.#latest.get(`${type} ${key}`);
    if (span) span.version += 1;
    return span;
  }

  #settle(span, status, reason) {
    Object.assign(span, { status, end: OPEN.includes(status) ? undefined : this.now });
    span.reason = reason ?? span.reason;
  }

  #execution(verb, { execution, waiting_on = [] }) {
    this.status = execution?.status ?? STATUS_AFTER[verb] ?? this.status;
    this.waits = waiting_on;
    for (const wait of waiting_on) this.#hold(wait.step, "waiting");
    if (!execution) return;
    [this.ended, this.usage] = [execution, execution.usage];
    for (const span of this.spans.filter((span) => OPEN.includes(span.status))) {
      this.#settle(span, "cancelled");
      span.version += 1;
    }
    for (const span of this.spans) this.#markUnknown(span);
  }

  /** A step that was stopped while its write was in flight may have happened all the same. */
  #markUnknown({ type, status, parent }) {
    if (type !== "action" || status !== "unknown" || parent?.status !== "cancelled") return;
    parent.status = "unknown";
    parent.version += 1;
  }

  #hold(step, status) {
    const span = this.#touch("step", step);
    if (OPEN.includes(span?.status)) span.status = status;
  }

  #model(verb, event) {
    if (verb !== "started" && verb !== "finished") return;
    const blank = { attempt: event.attempt, text: "", reasoning: "", fields: new Map() };
    const span = verb === "finished" && this.#touch("model", event.step);
    const finished = span || this.#open("model", event, event.alias, blank);
    if (verb !== "finished") return;
    this.#settle(finished, event.error ? "failed" : "completed", event.error?.message);
    finished.account = event;
    for (const name of Object.keys(this.usage)) {
      if (event.usage[name] != null) this.usage[name] += event.usage[name];
    }
  }

  #writing(event) {
    const span = this.#touch("model", event.step);
    if (!span) return;
    switch (event.type) {
      case "reasoning.delta":
        span.reasoning += event.delta;
        return;
      case "output.rejected":
        Object.assign(span, { status: "rejected", reason: event.violations.join("; ") });
        return;
      case "stream.reset":
        // The timeline keeps what was withdrawn, unless the same reply is about to be sent again.
        if (event.reason === "restated") Object.assign(span, { text: "", fields: new Map() });
        else span.withdrawn = event.reason;
        if (this.answer?.step === event.step) this.answer = null;
        return;
      case "text.delta":
        span.text += event.delta;
        break;
      case "field.delta":
        span.fields.set(event.path, (span.fields.get(event.path) ?? "") + event.delta);
        break;
      case "field.done":
        if (!hasChildren(event.value)) span.fields.set(event.path, event.value);
    }
    if (event.answer) this.answer = span;
  }

  #action({ record, ...event }) {
    const span =
      this.#touch("action", record.id) ?? this.#open("action", event, record.action, {}, record.id);
    this.#settle(span, record.status, record.error?.message);
    span.record = record;
    this.#adopt(span, record);
    this.#markUnknown(span);
  }

  #inbox({ item, ...event }) {
    const title = item.title ?? item.action ?? item.prompt ?? item.kind;
    const span = this.#touch("inbox", item.id) ?? this.#open("inbox", event, title, {}, item.id);
    const isPending = item.status === "pending";
    this.#settle(span, isPending ? "waiting" : item.status, item.reason);
    this.#hold(item.step, isPending ? "waiting" : "running");
    span.item = item;
  }

  #step(verb, event) {
    let span = this.#touch("step", event.step);
    if (verb === "finished" && span?.status === "failed") {
      // Its `on_error` has dealt with the failure, by steps of its own or by skipping it.
      const isHandler = ({ place }) => place?.startsWith(`${event.place}.on_error[`);
      this.#settle(span, span.children.some(isHandler) ? "recovered" : "skipped");
      span.value = event.value;
      return;
    }
    if (verb === "started" || !OPEN.includes(span?.status)) {
      const { kind, place, attempt } = event;
      // A workflow's agent has its name in place of a place in a flow.
      const title = /^[\w.@-]+$/.test(place) && place !== kind ? `${kind} ${place}` : kind;
      span = this.#open("step", event, title, { place, attempt });
    }
    const status = { started: "running", finished: "completed" }[verb] ?? verb;
    this.#settle(span, status, event.error?.message);
    span.value = event.value;
    for (const child of span.children) this.#markUnknown(child);
  }
}
