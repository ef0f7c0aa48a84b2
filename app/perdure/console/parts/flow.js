// An execution's flow or DAG, coloured by its trace.

import { get, path } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { coalesced } from "../lib/live.js";
import { graph } from "./graph.js";
import { card, empty, problem } from "./widgets.js";

export function flow(id, trace, signal) {
  const canvas = h("div");
  const asked = new Set();
  let [drawn, places] = [null, new Set()];

  const load = coalesced(async () => {
    try {
      const shape = await get(path`executions/${id}/graph`, {}, signal);
      [drawn, places] = [graph(shape), new Set(shape.nodes.map((node) => node.place))];
      fill(canvas, places.size ? drawn.element : empty("No tasks", "No plan has been written."));
      update();
    } catch (error) {
      fill(canvas, problem(error));
    }
  }, 500);

  function update() {
    const statuses = statusesOf(trace);
    drawn?.mark((place) => statuses.get(place));
    // The tasks that a model writes are known only once they have begun.
    const planned = [...statuses.keys()].filter((place) => place.startsWith("plans."));
    const unseen = planned.filter((place) => !places.has(place) && !asked.has(place));
    for (const place of unseen) asked.add(place);
    if (unseen.length) load();
  }
  load();
  return { element: card("Graph", canvas), update };
}

/** A step may run many times at once. It shows as its latest run, unless another is still open. */
function statusesOf(trace) {
  const statuses = new Map();
  const steps = trace.spans.filter((span) => span.type === "step");
  for (const { place, status } of [...steps, ...steps.filter((span) => !span.end)]) {
    statuses.set(place, status);
    const [, trigger] = place.match(/^(.*\.triggers\[\d+\]\.steps)\[0\]$/) ?? [];
    if (trigger) statuses.set(trigger, "fired");
  }
  return statuses;
}
