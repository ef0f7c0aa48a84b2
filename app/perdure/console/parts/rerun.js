// Retrying and forking an execution. Each leads to the new one, beside its original.

import { get, path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { modelInput } from "./pickers.js";
import { checkbox, field, form, openDialog, select } from "./widgets.js";

const NEEDS_CONSENT = ["would_repeat_writes", "already_retried"];

export const isForkPoint = ({ type, step }) =>
  Boolean(step) && ["model", "action", "step"].includes(type);

export function offerRetry(run, signal) {
  const [label, inSession] = checkbox("Take the failed turn's place in its session", true);
  return offer(run, signal, {
    verb: "retry",
    title: "Retry",
    about: "A new execution keeps the finished steps, and goes on from the failure.",
    controls: run.session && label,
    read: () => (run.session ? { in_session: inSession.checked } : {}),
  });
}

export function offerFork(run, trace, step, signal) {
  const steps = new Set(trace.spans.filter(isForkPoint).map((span) => span.step));
  const from = select({}, [["", "The beginning"], ...[...steps].map((name) => [name, name])], step);
  return offer(run, signal, {
    verb: "fork",
    title: "Fork",
    about:
      "A new execution keeps what came before the step, and runs the rest again. Its actions do run.",
    controls: field("From", from),
    read: () => ({ from_step: from.value || undefined }),
  });
}

async function offer(run, signal, { verb, title, about, controls, read }) {
  const [model, aliases] = modelInput("As before", signal);
  const revisions = await listRevisions(run, signal);
  const revision = select({}, [["", "As before"], ...revisions]);
  const [consent, repeats] = checkbox("Go ahead, even though a write may happen twice");
  consent.hidden = true;

  async function start() {
    const changes = { model: model.value.trim() || undefined, agent: revision.value || undefined };
    const body = { ...read(), ...changes, repeat_writes: repeats.checked };
    try {
      const { id } = await post(path`executions/${run.id}/${verb}`, body);
      location.hash = path`#/executions/${id}?beside=${run.id}`;
    } catch (error) {
      if (NEEDS_CONSENT.includes(error.code)) consent.hidden = false;
      throw error;
    }
  }
  const fields = h(
    "div.fields",
    field("Model", model),
    revisions.length > 0 && field("Revision", revision),
  );
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Close");
  const request = form(
    start,
    controls,
    fields,
    aliases,
    consent,
    h("div.row", h("button.primary", title), cancel),
  );
  // Consent is to the writes that the refusal named, and another step may drop others.
  request.addEventListener("input", ({ target }) => {
    if (target !== repeats) [consent.hidden, repeats.checked] = [true, false];
  });
  const dialog = openDialog(title, signal, h("p.muted", about), request);
}

/** Options for a select. An agent of the configuration has only its present definition to offer. */
async function listRevisions({ agent, agent_version: version, lifecycle }, signal) {
  if (!agent || lifecycle) return [];
  const { items } = await get(path`agents/${agent}/revisions`, {}, signal).catch((error) => {
    if (error.status !== 404) throw error;
    return { items: [] };
  });
  if (version) return items.length ? [[agent, "As it is configured now"]] : [];
  return items
    .filter((each) => each.revision && !each.retired_at)
    .map(({ revision, labels }) => {
      const own = Object.keys(labels).filter((label) => labels[label] === revision);
      return [`${agent}@${revision}`, [`${agent}@${revision}`, ...own].join(" · ")];
    });
}
