// Two executions side by side, such as a fork and its original.

import { get, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { definitionOf } from "../lib/format.js";
import { changes } from "../parts/changes.js";
import { watch } from "../parts/run.js";
import { card, heading } from "../parts/widgets.js";

export async function comparison(ids, signal) {
  const read = (suffix) =>
    Promise.all(ids.map((id) => get(path`executions/${id}` + suffix, {}, signal)));
  const [runs, briefs] = await Promise.all([read(""), read("/brief")]);
  const sides = runs.map((run, index) => side(["Before", "After"][index], run, signal));
  return [
    heading("Side by side"),
    card("How their requests differ", changes(...briefs.map(withoutNulls))),
    h("div.halves", sides),
  ];
}

const withoutNulls = (brief) =>
  Object.fromEntries(Object.entries(brief).filter(([, value]) => value !== null));

function side(label, run, signal) {
  const { status, top, answer, timeline } = watch(run, signal);
  const revision = run.agent_revision ?? run.flow_revision;
  const name = `${definitionOf(run) ?? run.id}${revision ? `@${revision}` : ""}`;
  const title = h("h2", `${label}: `, h("a", { href: path`#/executions/${run.id}` }, name));
  return h(
    "section.stack.compared",
    { "aria-label": label },
    h("header.heading", title, status),
    top,
    answer,
    timeline,
  );
}
