// Agents and stored flows, and the revisions and labels of one.

import { get, path, put, queryOf, request } from "../lib/api.js";
import { outline } from "../lib/diff.js";
import { fill, h } from "../lib/dom.js";
import { asText } from "../lib/json.js";
import { may } from "../lib/session.js";
import { changes } from "../parts/changes.js";
import * as ui from "../parts/widgets.js";

const SOURCES = { api: "stored", configuration: "configured", built_in: "built in" };
const labelsOf = ({ labels, revision }) =>
  Object.keys(labels).filter((name) => labels[name] === revision);
const keyOf = ({ revision, version }) => `${revision ?? version}`;
const tag = (text) => h("span.badge", { "data-tone": "busy" }, text);

export async function agents({ signal }) {
  function listing(kind) {
    const href = (name) => path`#/agents/${name}` + (kind === "flow" ? "?kind=flow" : "");
    const columns = [
      [kind, ({ name }) => h("a", { href: href(name) }, name)],
      ["Description", ({ definition }) => asText(definition.description ?? ""), "subject muted"],
      [
        "Labels",
        ({ labels }) => Object.entries(labels).map(([name, to]) => [tag(`${name} → ${to}`), " "]),
        "wide",
      ],
      ["Revision", ({ revision, source }) => revision ?? SOURCES[source], "number"],
    ];
    const render = (items) => items.length > 0 && h("div.card.flush", ui.table(columns, items));
    return ui.paged((cursor) => get(`${kind}s`, { cursor }, signal), render);
  }
  const lists = await Promise.all(["agent", "flow"].map(listing));
  const none = ui.empty(
    "No agents or flows",
    "Define one in the configuration, or store one over the API.",
  );
  return [ui.heading("Agents and flows"), lists.some((list) => list.firstChild) ? lists : none];
}

export async function agent({ name, query, signal }) {
  const kind = query.kind === "flow" ? "flow" : "agent";
  const root = path`${kind}s/${name}`;
  const [history, comparing] = [h("div.stack"), h("div")];

  async function load() {
    const read = (cursor) => get(`${root}/revisions`, { cursor }, signal);
    fill(history, await ui.paged(read, render));
  }
  function render(revisions) {
    const stored = revisions.filter((each) => each.revision && !each.retired_at);
    fill(comparing, compare(revisions, name, query));
    return [
      h("div.card.flush", ui.table(listColumns(kind, name), revisions)),
      stored.length > 0 && may("define") && labelling(root, name, stored, load),
    ];
  }
  await load();
  return [ui.heading(name), h("div.split", history, comparing)];
}

function listColumns(kind, name) {
  const runs = ({ revision, version }) => {
    const filters = revision
      ? { [kind]: `${name}@${revision}` }
      : { [kind]: name, agent_version: kind === "agent" && version };
    return h("a", { href: `#/executions?${queryOf(filters)}` }, "Executions");
  };
  return [
    [
      "Revision",
      (each) => [
        keyOf(each),
        " ",
        labelsOf(each).map((label) => [tag(label), " "]),
        each.retired_at && ui.badge("retired"),
      ],
      "wrapped",
    ],
    ["Made", (each) => each.created_at && ui.time(each.created_at), "muted"],
    ["", runs],
  ];
}

/** Any two revisions, at first the latest and the one before it. The address says which. */
function compare(revisions, name, query) {
  const byKey = new Map(revisions.map((each) => [keyOf(each), each.definition]));
  const options = [...byKey.keys()].map((key) => [key, key]);
  const from = ui.select({}, options, query.from ?? options[1]?.[0]);
  const to = ui.select({}, options, query.to);
  const shown = h("div.stack");
  function show() {
    const whole = () => ui.code(outline(byKey.get(to.value)).join("\n"));
    if (from.value === to.value) return fill(shown, whole());
    const title = `All of ${name}@${to.value}`;
    return fill(
      shown,
      changes(byKey.get(from.value), byKey.get(to.value)),
      ui.disclosure(title, whole),
    );
  }
  function onchange() {
    Object.assign(query, { from: from.value, to: to.value });
    history.replaceState(null, "", `${path`#/agents/${name}`}?${queryOf(query)}`);
    show();
  }
  const choice = h("div.fields", { onchange }, ui.field("Compare", from), ui.field("With", to));
  return revisions.length > 1 ? ui.card("Changes", choice, show()) : ui.card("Definition", show());
}

function labelling(root, name, revisions, onChanged) {
  const { labels } = revisions[0];
  const known = h(
    "datalist",
    { id: "labels" },
    Object.keys(labels).map((value) => h("option", { value })),
  );
  const label = h("input", {
    required: true,
    list: known.id,
    placeholder: "prod",
    autocomplete: "off",
  });
  const target = ui.select(
    {},
    revisions.map((each) => [keyOf(each), keyOf(each)]),
  );

  async function submit(button) {
    const chosen = label.value.trim();
    const route = root + path`/labels/${chosen}`;
    const now = Object.hasOwn(labels, chosen)
      ? ` It stands for revision ${labels[chosen]} now.`
      : "";
    if (button?.value === "remove") {
      if (!confirm(`Remove ${name}@${chosen}? Requests that name it will be refused.${now}`))
        return;
      await request(route, { method: "DELETE" });
    } else {
      if (!confirm(`Make ${name}@${chosen} stand for revision ${target.value}?${now}`)) return;
      await put(route, { revision: Number(target.value) });
    }
    await onChanged();
    document.querySelector("[list=labels]")?.focus();
  }
  const remove =
    Object.keys(labels).length > 0 && h("button.danger", { value: "remove" }, "Remove the label");
  return ui.card(
    "Release or roll back",
    h("p.muted", `New executions of ${name}@LABEL use the revision that has the label.`),
    ui.form(
      submit,
      h("div.fields", ui.field("Label", label), ui.field("Revision", target)),
      known,
      h("div.row", h("button.primary", "Move the label"), remove),
    ),
  );
}
