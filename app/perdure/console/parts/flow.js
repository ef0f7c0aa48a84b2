// An execution's flow or DAG, coloured by its trace.

import { get, path } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { coalesced } from "../lib/live.js";
import { Trace } from "../lib/trace.js";
import { graph } from "./graph.js";
import { findOrigin } from "./run.js";
import { card, empty, problem } from "./widgets.js";

const RETRY_MS = 3000;
const MOST_ANCESTORS = 10;
/** Of a step's many runs, the one that matters most comes first. */
const PRECEDENCE = ["running", "waiting", "unknown", "failed", "skipped", "recovered", "cancelled"];
const SETTLED = ["completed", "skipped", "recovered", "fired"];

/** `origin` says what the execution was forked from, if anything. */
export function flow(id, origin, trace, signal) {
  const canvas = h("div");
  const asked = new Set();
  let [drawn, places, kept] = [null, new Set(), new Set()];

  const load = coalesced(async () => {
    try {
      kept = await findKeptPlaces(origin, signal);
      const shape = await get(path`executions/${id}/graph`, {}, signal);
      [drawn, places] = [graph(shape), new Set(shape.nodes.map((node) => node.place))];
      fill(canvas, places.size ? drawn.element : empty("No tasks", "No plan has been written."));
      update();
    } catch (error) {
      fill(canvas, problem(error));
      if (error.mayPass) setTimeout(load, RETRY_MS);
    }
  }, 500);

  function update() {
    const statuses = statusesOf(trace);
    drawn?.mark((place) => statuses.get(place) ?? (kept.has(place) ? "kept" : undefined));
    // The tasks that a model writes are known only once they have begun.
    const planned = [...statuses.keys()].filter((place) => place.startsWith("plans."));
    const unseen = planned.filter((place) => !places.has(place) && !asked.has(place));
    for (const place of unseen) asked.add(place);
    if (unseen.length) load();
  }
  load();
  return { element: card("Graph", canvas), update };
}

/** By place. A step may run many times, and each of its runs counts by its last try. */
function statusesOf(trace) {
  const steps = trace.spans.filter((span) => span.type === "step");
  const runs = new Map(steps.map((span) => [span.step.replaceAll(/\/@retry\/\d+/g, ""), span]));
  const statuses = new Map();
  for (const [place, spans] of Map.groupBy(runs.values(), (span) => span.place)) {
    const seen = new Set(spans.map((span) => span.status));
    statuses.set(place, PRECEDENCE.find((status) => seen.has(status)) ?? "completed");
    const [, trigger] = place.match(/^(.*\.triggers\[\d+\]\.steps)\[0\]$/) ?? [];
    if (trigger) statuses.set(trigger, "fired");
  }
  return statuses;
}

/** The places of the steps that a fork took over. It has no events for them, but its ancestors do. */
async function findKeptPlaces(origin, signal, generations = MOST_ANCESTORS) {
  if (!origin || !generations || origin.from_step?.startsWith("@")) return new Set();
  const { forked_from: id, from_step: cut } = origin;
  const trace = new Trace();
  try {
    reading: for (let page; page?.next_cursor !== null;) {
      page = await get(
        path`executions/${id}/events`,
        { cursor: page?.next_cursor, limit: 1000 },
        signal,
      );
      for (const event of page.items) {
        if (cut && event.step === cut) break reading;
        trace.apply(event);
      }
      if (cut && page.next_cursor === null) return new Set(); // the cut lies before this one's own steps
    }
  } catch (error) {
    if (error.status !== 404) throw error; // it has been deleted
  }
  const own = [...statusesOf(trace)].filter(([, status]) => SETTLED.includes(status));
  const inherited = await findKeptPlaces(await findOrigin(id, signal), signal, generations - 1);
  return new Set([...inherited, ...own.map(([place]) => place)]);
}
