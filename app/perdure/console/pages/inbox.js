// What waits for a person, oldest first, beside the chosen item and what led to it.

import { get, path } from "../lib/api.js";
import { arrange, fill, h } from "../lib/dom.js";
import { clip } from "../lib/format.js";
import { asText, visible } from "../lib/json.js";
import { follow, poll } from "../lib/live.js";
import { Trace } from "../lib/trace.js";
import { question, titleOf } from "../parts/question.js";
import { timeline } from "../parts/timeline.js";
import { card, empty, heading, problem, section, time, value } from "../parts/widgets.js";

export async function inbox({ signal }) {
  const [list, detail] = [h("div.queue"), h("div.stack")];
  const nothing = empty("Nothing is waiting", "Approvals and questions appear here as they come.");
  const split = h("div.split", list, detail);
  const rows = new Map();
  let [items, chosen, viewing] = [[], null, null];

  function choose(item) {
    viewing?.abort();
    [chosen, viewing] = [item, new AbortController()];
    for (const [id, row] of rows) row.ariaCurrent = id === item?.id ? "true" : null;
    const until = AbortSignal.any([signal, viewing.signal]);
    fill(detail, item && [question(item, advance), context(item, until)]);
  }

  async function advance() {
    choose(null);
    await refresh();
    rows.get(chosen?.id)?.focus();
  }

  async function refresh() {
    ({ items } = await get("inbox", { status: "pending" }, signal));
    for (const id of rows.keys()) if (!items.some((item) => item.id === id)) rows.delete(id);
    for (const item of items) {
      if (!rows.has(item.id)) rows.set(item.id, row(item, choose));
      rows.get(item.id).querySelector("time").replaceWith(time(item.created_at));
    }
    arrange(list, [...rows.values()]);
    if (!chosen) choose(items[0]);
    // The next item must not slide under a click that was meant for this one.
    else if (!rows.has(chosen.id)) fill(detail, empty("No longer pending", "Choose another item."));
    if (!items.length) choose(null);
    [split.hidden, nothing.hidden] = [!items.length, items.length > 0];
  }

  function onKey(event) {
    if (event.ctrlKey || event.metaKey || event.target.matches("input, select, textarea")) return;
    const step = { j: 1, k: -1 }[event.key];
    const next = step && items[items.findIndex((item) => item.id === chosen?.id) + step];
    if (!next) return;
    choose(next);
    rows.get(next.id).focus();
  }

  await refresh();
  poll(2000, signal, refresh);
  addEventListener("keydown", onKey, { signal });
  const hint = h("span.muted.wide", h("kbd", "j"), " ", h("kbd", "k"), " to move");
  return [heading("Inbox", hint), nothing, split];
}

function row(item, choose) {
  const preview = item.arguments === null ? item.kind : JSON.stringify(item.arguments);
  return h(
    "button",
    { onclick: () => choose(item) },
    h("strong", clip(visible(titleOf(item)), 80)),
    time(item.created_at),
    h("span.mono", clip(visible(preview), 120)),
  );
}

function context({ execution_id: id }, signal) {
  const [trace, asked] = [new Trace(), h("div.stack")];
  const [steps, words] = [timeline(trace, 8), h("div")];
  const fail = (error) => signal.aborted || fill(asked, problem(error));
  get(path`executions/${id}/brief`, {}, signal).then(({ goal, input }) => {
    fill(asked, goal && section("Goal", value(goal)), input && section("Input", value(input)));
  }, fail);
  follow(id, signal, (events) => {
    for (const event of events) trace.apply(event);
    const last = trace.spans.findLast((span) => span.type === "model");
    const said = last?.text || last?.reasoning;
    fill(words, said && section("The model's last words", value(clip(asText(said), 2000))));
    steps.update();
  }).catch(fail);
  const link = h("a", { href: path`#/executions/${id}` }, "Open the execution");
  return card("What led to it", asked, words, steps.element, link);
}
