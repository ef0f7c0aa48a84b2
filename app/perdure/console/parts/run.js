// The live parts of an execution, for every page that shows one.

import { get, path } from "../lib/api.js";
import { fill, h, painter } from "../lib/dom.js";
import { count, duration, exactly, money, tokens } from "../lib/format.js";
import { coalesced, follow } from "../lib/live.js";
import { Trace } from "../lib/trace.js";
import { questions } from "./question.js";
import { requestsOf } from "./requests.js";
import { isForkPoint } from "./rerun.js";
import { result } from "./result.js";
import { timeline } from "./timeline.js";
import { badge, card, disclosure, facts, problem, stat } from "./widgets.js";

/**
 * Follows an execution, and gives its `trace` and its elements. `onUpdate` is called after they have
 * changed. With `onFork(step)`, the timeline offers to fork.
 */
export function watch(run, signal, { onUpdate, onFork } = {}) {
  const trace = new Trace();
  const [status, trouble] = [h("span", { role: "status" }), h("div.outcome")];
  const paintStatus = painter(status);
  const toolsOf = (span) => [
    span.type === "model" &&
      disclosure("The request as it was sent", () => requestsOf(run.id, span, signal)),
    onFork &&
      isForkPoint(span) &&
      h("div.row", h("button", { onclick: () => onFork(span.step) }, "Fork from here")),
  ];
  const parts = [totals(trace), waits(run, trace), result(trace), timeline(trace, toolsOf)];

  const update = coalesced(() => {
    paintStatus(trace.status, () => badge(trace.status));
    for (const part of parts) part.update();
    onUpdate?.();
  }, 50);
  follow(run.id, signal, (events) => {
    for (const event of events) trace.apply(event);
    update();
  }).catch((error) => fill(trouble, problem(error)));
  const clock = setInterval(() => trace.start && !trace.ended && update(), 1000);
  signal.addEventListener("abort", () => clearInterval(clock));

  const [figures, waiting, answer, steps] = parts.map((part) => part.element);
  const top = [trouble, figures, questions(run.id, signal).element, waiting];
  return { trace, status, top, answer, timeline: card("Timeline", steps) };
}

/** What an execution was forked from, or null. */
export const findOrigin = (id, signal) =>
  get(path`executions/${id}/origin`, {}, signal).catch((error) => {
    if (error.status !== 404) throw error;
    return null;
  });

function totals(trace) {
  const element = h("div.stats");
  const update = () =>
    fill(
      element,
      stat("Duration", duration((trace.ended ? trace.now : Date.now()) - trace.start)),
      stat("Model requests", trace.usage.model_requests),
      stat("Tokens", count(tokens(trace.usage))),
      stat("Cost", money(trace.usage.cost_usd)),
    );
  return { element, update };
}

const WAITS = {
  code: ({ message }) => ["Code", `${message} It goes on when a worker with fitting code starts.`],
  sleep: ({ until }) => ["A sleep", `Until ${exactly(until)}`],
  signal: ({ signal }) => ["A signal", signal],
};
const MOST_WAITS = 10;

/** The waits that nobody can answer on this page. */
function waits({ start_at }, trace) {
  const element = h("div.result");
  const paint = painter(element);
  const update = () => {
    const known = trace.waits.filter(({ kind }) => Object.hasOwn(WAITS, kind));
    const rows = known.slice(0, MOST_WAITS).map((wait) => WAITS[wait.kind](wait));
    if (known.length > MOST_WAITS) rows.push(["Others", known.length - MOST_WAITS]);
    if (start_at && trace.status === "queued") rows.push(["Its start", exactly(start_at)]);
    paint(rows, () => rows.length > 0 && card("Waiting for", facts(rows)));
  };
  return { element, update };
}
