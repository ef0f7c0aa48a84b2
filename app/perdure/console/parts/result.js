// An execution's answer: provisional fields or text while it is written, then the outcome.

import { h, painter, refill } from "../lib/dom.js";
import { card, facts, problem, prose, value } from "./widgets.js";

export function result(trace) {
  const element = h("div.result");
  const paint = painter(element, refill);
  const state = () => [trace.status, trace.answer?.start, trace.answer?.version];
  const update = () => paint(state(), () => (trace.ended ? outcome(trace.ended) : draft(trace)));
  return { element, update };
}

function draft({ answer }) {
  if (!answer) return null;
  return card("Answer, so far", answer.fields.size ? facts(answer.fields) : prose(answer.text));
}

function outcome({ status, text, data, error, agent, answered_by }) {
  if (error) return card("Error", problem({ message: `${error.code}: ${error.message}` }));
  const shown = data ?? (text || null);
  const author = answered_by && answered_by !== agent && h("p.muted", `Answered by ${answered_by}`);
  const title = status === "completed" ? "Answer" : "Partial answer";
  return shown !== null && card(title, value(shown), author);
}
