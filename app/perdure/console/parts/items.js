// What is said of an inbox item wherever it appears: its name, its outcome, and who may decide it.

import { h } from "../lib/dom.js";
import { clip } from "../lib/format.js";
import { asText, isObject, visible } from "../lib/json.js";
import { may, session } from "../lib/session.js";
import { exactTime, prose, section, tone, value } from "./widgets.js";

const FOUND = { done: "Marked as done", failed: "Marked as failed", retry: "Sent again" };
const VERDICTS = {
  approved: "Approved",
  denied: "Denied",
  answered: "Answered",
  expired: "Expired",
  cancelled: "Withdrawn",
};
const CAUSES = {
  expired: "Nobody answered in time.",
  cancelled: "Its execution, or the branch that asked, ended first.",
};

export const isUnknownOutcome = (item) => Boolean(item.retry_after);
export const isEdited = (item) => asText(item.arguments) !== asText(item.original_arguments);
export const kindOf = (item) => (isUnknownOutcome(item) ? "unknown outcome" : item.kind);
export const titleOf = (item) => visible(item.title ?? item.action ?? item.prompt ?? item.kind);

/** The arguments on one line, with each value cut short so that a long one hides no other. */
export function summaryOf({ arguments: given }) {
  const brief = (json) => clip(visible(typeof json === "string" ? json : JSON.stringify(json)), 40);
  if (!isObject(given)) return given === null ? "" : brief(given);
  const entries = Object.entries(given).slice(0, 8);
  const isNumber = ([, json]) => typeof json === "number";
  const ordered = [...entries.filter(isNumber), ...entries.filter((entry) => !isNumber(entry))];
  return ordered.map(([name, json]) => `${visible(name)} ${brief(json)}`).join(" · ");
}

export const mayAnswer = ({ kind }) =>
  ["call", "clarification"].includes(kind) ? may("approve", "run") : may("approve");

export const findLackingRole = (item) =>
  item.required_roles.find((role) => !session.caller.roles.includes(role));

/** Such as "Approved with edits by dana". */
export function verdictOf(item) {
  const found = isUnknownOutcome(item) && FOUND[item.value?.outcome];
  const edits = item.status === "approved" && isEdited(item) && "with edits";
  const who = item.resolved_by && `by ${item.resolved_by}`;
  const person = item.on_behalf_of && `for ${item.on_behalf_of}`;
  return visible([found || VERDICTS[item.status], edits, who, person].filter(Boolean).join(" "));
}

/** What was decided, by whom and when. */
export function outcome(item) {
  const answer = isUnknownOutcome(item) ? item.value?.result : item.value;
  return h(
    "div.verdict",
    { role: "status", "data-tone": tone(item.status) },
    h("p", h("strong", verdictOf(item)), item.resolved_at && [" · ", exactTime(item.resolved_at)]),
    CAUSES[item.status] && h("p", CAUSES[item.status]),
    item.reason && section("Reason", prose(item.reason)),
    answer != null && section("Answer", value(answer)),
    isEdited(item) && section("It had asked for", value(item.original_arguments)),
  );
}
