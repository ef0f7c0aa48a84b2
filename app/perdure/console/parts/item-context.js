// What led to an inbox item. The server picks what belongs to the item's own branch.

import { get, path } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { clip } from "../lib/format.js";
import { asText, visible } from "../lib/json.js";
import { summaryOf } from "./items.js";
import { badge, card, disclosure, problem, prose, section, value } from "./widgets.js";

export function itemContext(item, signal) {
  const body = h("div.stack");
  get(path`inbox/${item.id}/context`, {}, signal).then(
    (context) => fill(body, describe(context)),
    (error) => signal.aborted || fill(body, problem(error)),
  );
  const link = h("a", { href: path`#/executions/${item.execution_id}` }, "Open the execution");
  return card("What led to it", body, h("div.row", link));
}

function describe({ conversation, goal, input, reasoning, text, calls, user, ...run }) {
  const definition = run.agent ?? run.flow ?? run.workflow;
  const speakers = { user: user ?? "User", assistant: definition ?? "Assistant" };
  const message = (role, ...content) =>
    h("li", { "data-role": role }, h("small", visible(speakers[role])), content);
  const about = [definition, user && `user ${user}`, run.session && `session ${run.session}`];
  const thought = reasoning && section("Reasoning", h("div.muted", prose(reasoning)));
  const hasActed = calls.length > 0 || reasoning || text;
  return [
    about.some(Boolean) && h("p.muted", visible(about.filter(Boolean).join(" · "))),
    goal && section("Goal", prose(goal)),
    h(
      "ol.conversation",
      conversation.map((each) => message(each.role, prose(each.text))),
      input !== null && message("user", value(input)),
      hasActed && message("assistant", calls.map(call), thought, text && prose(text)),
    ),
  ];
}

function call(record) {
  const name = h("span.mono", visible(record.title ?? record.action));
  const summary = [name, h("span.muted", clip(summaryOf(record), 60)), badge(record.status)];
  return disclosure(summary, () =>
    value(record.error ? asText(record.error.message) : record.result),
  );
}
