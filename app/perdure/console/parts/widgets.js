// The small pieces that every page is made of.

import { fill, h } from "../lib/dom.js";
import { ago, exactly } from "../lib/format.js";
import { asText, isObject, visible } from "../lib/json.js";

const TONES = {
  good: [
    "completed",
    "success",
    "approved",
    "answered",
    "met",
    "ok",
    "written",
    "accepted",
    "kept",
  ],
  bad: ["failed", "error", "denied", "rejected", "unmet", "blocked", "missing"],
  held: ["waiting", "unknown", "setback", "expired", "partial", "degraded", "skipped", "recovered"],
  busy: ["running", "planning", "working", "verifying"],
};

export const tone = (status) => Object.keys(TONES).find((name) => TONES[name].includes(status));
export const badge = (status) => h("span.badge", { "data-tone": tone(status) }, status);
export const time = (at) =>
  h("time", { datetime: at, title: exactly(at), "data-relative": true }, ago(at));
export const exactTime = (at) => h("time", { datetime: at }, exactly(at));
export const code = (value) => h("pre.code", asText(value));
export const prose = (value) => h("div.prose", asText(value));
export const problem = (error) => h("p.problem", { role: "alert" }, error.message);
export const empty = (title, hint) => h("div.empty", h("strong", title), h("p", hint));
export const field = (label, control, hint) =>
  h("label.field", h("span", label), control, hint && h("small", hint));
export const card = (title, ...children) => h("section.card", title && h("h2", title), children);
export const heading = (title, ...tools) =>
  h("header.heading", h("h1", { tabindex: -1 }, title), h("div.row", tools));
export const stat = (label, value) => h("div.stat", h("span", label), h("strong", value));
export const section = (title, content) => content && h("div.section", h("h3", title), content);

/** Rows of a name and a value. Those with no value are left out. */
export function facts(entries) {
  const row = ([name, value]) => [
    h("dt", visible(name)),
    h("dd", value instanceof Node ? value : asText(value)),
  ];
  return h("dl.facts", [...entries].filter(([, value]) => value !== undefined).map(row));
}

/** Any JSON: text as prose, an object by its keys, and the rest as code. */
export function value(json) {
  if (typeof json === "string") return prose(json);
  return isObject(json) && Object.keys(json).length ? facts(Object.entries(json)) : code(json);
}

/** `options` lists `[value, label]`. */
export function select(attributes, options, chosen) {
  const option = ([value, label]) => h("option", { value, selected: value === chosen }, label);
  return h("select", attributes, options.map(option));
}

/** `columns` lists `[title, cell, class]`. On a phone, `wide` hides one and `.card.stacked` stacks them. */
export function table(columns, items) {
  const cells = (tag, content) =>
    h(
      "tr",
      columns.map((column) => h(tag, { class: column[2] }, content(column))),
    );
  const rows = items.map((item) => cells("td", ([, cell]) => cell(item)));
  return h(
    "table",
    h(
      "thead",
      cells("th", ([title]) => title),
    ),
    h("tbody", rows),
  );
}

/** Its content is made when it is first opened, and again if that failed. */
export function disclosure(summary, render) {
  const body = h("div.stack");
  const ontoggle = async () => {
    if (body.firstChild && !body.firstChild.matches(".problem")) return;
    fill(body, await Promise.resolve().then(render).catch(problem));
  };
  return h("details.disclosure", { ontoggle }, h("summary", summary), body);
}

/** A form that runs `submit(button)` once at a time, and shows what goes wrong. */
export function form(submit, ...children) {
  const outcome = h("div.outcome");
  const onsubmit = async (event) => {
    event.preventDefault();
    // Ctrl+Enter submits a form even while its button is disabled.
    if (element.ariaBusy || element.querySelector("button.primary:disabled")) return;
    element.ariaBusy = "true";
    fill(outcome);
    try {
      await submit(event.submitter);
    } catch (error) {
      fill(outcome, problem(error));
    }
    element.ariaBusy = null;
  };
  // By the second click of a double click, another form may have taken this one's place.
  const onclick = (event) => event.detail > 1 && event.preventDefault();
  const onkeydown = ({ key, ctrlKey, metaKey }) =>
    key === "Enter" && (ctrlKey || metaKey) && element.requestSubmit();
  const element = h("form.stack", { onsubmit, onclick, onkeydown }, children, outcome);
  return element;
}

/** A search form. `controls` have names, and `onChange` gets all their values at each change. */
export function filterBar(onChange, ...controls) {
  const oninput = () => onChange(Object.fromEntries(new FormData(element)));
  const onsubmit = (event) => event.preventDefault();
  const element = h("form.filter-bar", { role: "search", oninput, onsubmit }, controls);
  return element;
}

export const searchBox = (name, label, value) =>
  h("input", {
    name,
    value,
    type: "search",
    placeholder: label,
    "aria-label": label,
    maxlength: 200,
  });

/** A list that grows by a button. `load(cursor)` gives a page. */
export async function paged(load, render) {
  const [element, items] = [h("div.stack"), []];
  async function extend(cursor) {
    const page = await load(cursor);
    items.push(...page.items);
    const more = form(() => extend(page.next_cursor), h("div.row", h("button", "Show more")));
    fill(element, render(items), page.next_cursor && more);
  }
  await extend();
  return element;
}

/** Makes a control keep its text in a draft. */
export function drafted(control, draft, name) {
  control.value = draft.get(name) ?? "";
  control.addEventListener("input", () => draft.set(name, control.value));
  return control;
}

/** Gives a label, and the box within it. */
export function checkbox(words, checked = false) {
  const box = h("input", { type: "checkbox", checked });
  return [h("label.check", box, words), box];
}

/** Opens a modal dialog, which goes when it is closed or `signal` aborts. */
export function openDialog(title, signal, ...children) {
  const heading = h("h2", { tabindex: -1, autofocus: true }, title);
  const dialog = h(
    "dialog.card",
    { "aria-label": title, onclose: () => dialog.remove() },
    heading,
    children,
  );
  signal.addEventListener("abort", () => dialog.close());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** Says something briefly, to screen readers too. */
export const announce = (message) =>
  dispatchEvent(new CustomEvent("announce", { detail: message }));
