// One execution, live. With `?beside=ID`, it is compared with another.

import { get, path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { definitionOf, exactly } from "../lib/format.js";
import { visible } from "../lib/json.js";
import { may } from "../lib/session.js";
import { board } from "../parts/board.js";
import { flow } from "../parts/flow.js";
import { offerFork, offerRetry } from "../parts/rerun.js";
import { findOrigin, watch } from "../parts/run.js";
import * as ui from "../parts/widgets.js";
import { comparison } from "./comparison.js";
import { addressOfSession, rating } from "./sessions.js";

const MOST_FORKS = 20;

export async function execution({ name: id, query, signal }) {
  if (query.beside) return comparison([query.beside, id], signal);
  const [run, brief, origin, forks] = await Promise.all([
    get(path`executions/${id}`, {}, signal),
    get(path`executions/${id}/brief`, {}, signal),
    findOrigin(id, signal),
    get(path`executions/${id}/forks`, { limit: MOST_FORKS }, signal),
  ]);
  const onFork = may("run") && ((step) => offerFork(run, trace, step, signal));
  const { trace, status, top, answer, timeline } = watch(run, signal, { onUpdate, onFork });
  const isFlow = run.lifecycle && !run.workflow;
  const shape = run.task ? board(run, trace, signal) : isFlow && flow(id, origin, trace, signal);
  const cancel = stopper(id);
  const retry = h("button.primary", { onclick: () => offerRetry(run, signal) }, "Retry");
  const fork = onFork && h("button", { onclick: () => onFork() }, "Fork");
  cancel.hidden = retry.hidden = true;

  function onUpdate() {
    cancel.hidden = Boolean(trace.ended) || !may("run");
    retry.hidden = trace.status !== "failed" || Boolean(run.retried_by) || !may("run");
    if (shape) shape.update();
  }
  const kind = run.task ? "Task" : isFlow ? "Flow" : "Execution";
  return [
    ui.heading(definitionOf(run) ?? kind, status, retry, fork, cancel),
    about(run),
    relatives(id, origin, forks.items),
    top,
    h("div.halves", request(run, brief, signal), answer),
    shape && shape.element,
    timeline,
  ];
}

function stopper(id) {
  const warning = "Cancel this execution? It cannot be resumed.";
  const submit = () => confirm(warning) && post(path`executions/${id}/cancel`);
  return ui.form(submit, h("button.danger", "Cancel"));
}

const link = (href, text) => h("a", { href }, visible(text));

function about({ created_at, agent, flow, user, session, feedback, ...run }) {
  const revision = run.agent_revision ?? run.flow_revision;
  const version = revision
    ? `revision ${revision}`
    : run.agent_version && `version ${run.agent_version}`;
  const definition = agent ? path`#/agents/${agent}` : path`#/agents/${flow}?kind=flow`;
  return h(
    "p.row.about",
    h("span.muted", exactly(created_at)),
    version && link(definition, version),
    user && link(path`#/executions?user=${user}`, `user ${user}`),
    session && link(addressOfSession(session, user), `session ${session}`),
    rating(feedback),
  );
}

/** The execution that this one came from, and those that came from it. */
function relatives(id, origin, forks) {
  const line = (words, other, { from_step: step, execution_id: fork, forked_from: original }) =>
    h(
      "li.row",
      words,
      h("a.mono", { href: path`#/executions/${other}` }, other),
      step &&
        h("span.muted", step.startsWith("@") ? "from the beginning" : `from ${visible(step)}`),
      link(path`#/executions/${fork}?beside=${original}`, "Compare"),
    );
  const lines = [
    origin && line(origin.from_step ? "A fork of" : "A retry of", origin.forked_from, origin),
    ...forks.map((fork) =>
      line(fork.from_step ? "Forked as" : "Retried as", fork.execution_id, fork),
    ),
  ];
  return (
    lines.some(Boolean) && h("ul.card.relatives", { "aria-label": "Forks and retries" }, lines)
  );
}

function request(run, { goal, input, ...prompt }, signal) {
  const given = Object.entries({ ...prompt, metadata: run.metadata }).filter(
    ([, value]) => value !== null && !["[]", "{}"].includes(JSON.stringify(value)),
  );
  async function details() {
    // A workspace is made only when something is written to it.
    const workspace = await get(path`workspaces/${run.workspace}`, {}, signal).then(
      () => link(path`#/workspaces/${run.workspace}`, run.workspace),
      () => undefined,
    );
    const workflow =
      run.workflow && link(path`#/executions?workflow=${run.workflow}`, run.workflow);
    return ui.facts([
      ["id", run.id],
      ["workflow", workflow ?? undefined],
      ["workspace", workspace],
      ...given,
    ]);
  }
  const asked = [goal, input].filter((part) => part !== null).map(ui.value);
  return ui.card(goal ? "Goal" : "Input", asked, ui.disclosure("Prompt and details", details));
}
