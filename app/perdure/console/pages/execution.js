// One execution, live.

import { get, path, post } from "../lib/api.js";
import { fill, h, painter } from "../lib/dom.js";
import { count, definitionOf, duration, money, tokens } from "../lib/format.js";
import { coalesced, follow } from "../lib/live.js";
import { may } from "../lib/session.js";
import { Trace } from "../lib/trace.js";
import { board } from "../parts/board.js";
import { flow } from "../parts/flow.js";
import { questions } from "../parts/question.js";
import { result } from "../parts/result.js";
import { timeline } from "../parts/timeline.js";
import * as ui from "../parts/widgets.js";

export async function execution({ name: id, signal }) {
  const [run, brief] = await Promise.all([
    get(path`executions/${id}`, {}, signal),
    get(path`executions/${id}/brief`, {}, signal),
  ]);
  const trace = new Trace();
  const [status, trouble, cancel] = [h("span", { role: "status" }), h("div.outcome"), stopper(id)];
  const paintStatus = painter(status);
  const [figures, asking, answer] = [totals(trace), questions(id, signal), result(trace)];
  const steps = timeline(trace);
  const isFlow = run.lifecycle && !run.workflow;
  const shape = run.task ? board(run, trace, signal) : isFlow ? flow(id, trace, signal) : null;
  const waiting = waits(trace);

  const update = coalesced(() => {
    paintStatus(trace.status, () => ui.badge(trace.status));
    cancel.hidden = Boolean(trace.ended) || !may("run");
    for (const part of [figures, waiting, answer, steps, shape]) part?.update();
  }, 50);
  follow(id, signal, (events) => {
    for (const event of events) trace.apply(event);
    update();
  }).catch((error) => fill(trouble, ui.problem(error)));
  const clock = setInterval(() => trace.start && !trace.ended && update(), 1000);
  signal.addEventListener("abort", () => clearInterval(clock));

  const kind = run.task ? "Task" : isFlow ? "Flow" : "Execution";
  const title = definitionOf(run) ?? kind;
  return [
    ui.heading(title, status, cancel),
    trouble,
    figures.element,
    asking.element,
    waiting.element,
    h("div.halves", request(run, brief), answer.element),
    shape?.element,
    ui.card("Timeline", steps.element),
  ];
}

function stopper(id) {
  const warning = "Cancel this execution? It cannot be resumed.";
  const submit = () => confirm(warning) && post(path`executions/${id}/cancel`);
  return ui.form(submit, h("button.danger", "Cancel"));
}

function totals(trace) {
  const element = h("div.stats");
  const update = () =>
    fill(
      element,
      ui.stat("Duration", duration((trace.ended ? trace.now : Date.now()) - trace.start)),
      ui.stat("Model requests", trace.usage.model_requests),
      ui.stat("Tokens", count(tokens(trace.usage))),
      ui.stat("Cost", money(trace.usage.cost_usd)),
    );
  return { element, update };
}

const WAITS = {
  code: ({ message }) => ["Code", `${message} It goes on when a worker with fitting code starts.`],
  sleep: ({ until }) => ["A sleep", `Until ${new Date(until).toLocaleString()}`],
  signal: ({ signal }) => ["A signal", signal],
};
const MOST_WAITS = 10;

/** The waits that nobody can answer on this page. */
function waits(trace) {
  const element = h("div.result");
  const paint = painter(element);
  const update = () => {
    const known = trace.waits.filter(({ kind }) => Object.hasOwn(WAITS, kind));
    const rows = known.slice(0, MOST_WAITS).map((wait) => WAITS[wait.kind](wait));
    if (known.length > MOST_WAITS) rows.push(["Others", known.length - MOST_WAITS]);
    paint(rows, () => rows.length > 0 && ui.card("Waiting for", ui.facts(rows)));
  };
  return { element, update };
}

function request(run, { goal, input, ...prompt }) {
  const link = (href, text) => (text ? h("a", { href }, text) : undefined);
  const given = Object.entries({ ...prompt, metadata: run.metadata }).filter(
    ([, value]) => value !== null && !["[]", "{}"].includes(JSON.stringify(value)),
  );
  const details = () =>
    ui.facts([
      ["id", run.id],
      ["created", new Date(run.created_at).toLocaleString()],
      ["revision", run.agent_revision ?? run.flow_revision ?? undefined],
      ["workflow", link(path`#/executions?workflow=${run.workflow}`, run.workflow)],
      ["user", link(path`#/executions?user=${run.user}`, run.user)],
      ["session", link(path`#/executions?session=${run.session}&user=${run.user ?? ""}`, run.session)],
      ["workspace", link(path`#/workspaces/${run.workspace}`, run.workspace)],
      ...given,
    ]);
  const asked = [goal, input].filter((part) => part !== null).map(ui.value);
  return ui.card(goal ? "Goal" : "Input", asked, ui.disclosure("Prompt and details", details));
}
