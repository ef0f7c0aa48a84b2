// Workspaces, and the files and records in one. The address holds the search and what is open.

import { get, path, post, queryOf } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { bytes, clip, count } from "../lib/format.js";
import { asText } from "../lib/json.js";
import { fileView } from "../parts/file.js";
import * as ui from "../parts/widgets.js";

export async function workspaces({ signal }) {
  const columns = [
    ["Name", ({ name }) => h("a", { href: path`#/workspaces/${name}` }, name), "subject"],
    ["Created", ({ created_at }) => ui.time(created_at), "number"],
  ];
  const render = (items) =>
    items.length
      ? h("div.card.flush", ui.table(columns, items))
      : ui.empty("No workspaces", "One appears when something is first written to it.");
  const load = (cursor) => get("workspaces", { cursor }, signal);
  return [ui.heading("Workspaces"), await ui.paged(load, render)];
}

export async function workspace({ name, query, signal }) {
  const root = path`workspaces/${name}`;
  const [viewer, hits] = [h("div.viewer", { tabindex: -1 }), h("div.stack.hits")];
  const words = h("input", { type: "search", value: query.q });
  let state = query;
  const address = (wanted) => `${path`#/workspaces/${name}`}?${queryOf(wanted)}`;
  const go = (wanted) => history.replaceState(null, "", address((state = wanted)));

  async function view() {
    const { file, line, record } = state;
    if (!file && !record)
      return fill(viewer, ui.empty("Nothing is open", "Choose a file or a record, or search."));
    const content = file
      ? fileView(root, file, Number(line) || undefined, signal)
      : get(root + path`/records/${record}`, {}, signal).then(recordView);
    const shown = await content.catch(ui.problem);
    const isStillOpen = file === state.file && line === state.line && record === state.record;
    return isStillOpen ? fill(viewer, ui.card(asText(file ?? record), shown)) : viewer;
  }
  function opener(title, target) {
    async function onclick(event) {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      go({ q: state.q, ...target });
      (await view()).focus();
    }
    return h("a", { href: address(target), onclick }, title);
  }
  async function search() {
    go({ ...state, q: words.value.trim() });
    if (!state.q) return fill(hits);
    const { items } = await post(`${root}/retrieve`, { query: state.q });
    const found = items.map((item) => passage(item, opener));
    return fill(
      hits,
      ui.card("Best passages", found.length ? found : h("p.muted", "Nothing was found.")),
    );
  }

  const [summary, listings] = await Promise.all([
    get(root, {}, signal),
    listContents(root, opener, signal),
    view(),
    state.q && search().catch((error) => fill(hits, ui.problem(error))),
  ]);
  return [
    ui.heading(name),
    h(
      "div.stats",
      ui.stat("Files", count(summary.files)),
      ui.stat("Records", count(summary.records)),
      ui.stat("Size", bytes(summary.bytes)),
      ui.stat("Passages", count(summary.passages)),
    ),
    ui.form(search, h("div.inline", ui.field("Search its contents", words), h("button", "Search"))),
    h("div.halves", h("div.stack", hits, listings), viewer),
  ];
}

/** A file's own name comes first, since many may share a long folder. */
function fileName(file) {
  const slash = file.lastIndexOf("/");
  return [
    asText(file.slice(slash + 1)),
    slash > 0 && h("small.note", asText(file.slice(0, slash))),
  ];
}

function listContents(root, opener, signal) {
  const listing = async (title, kind, columns) => {
    const load = (cursor) => get(`${root}/${kind}`, { cursor, limit: 50 }, signal);
    const render = (items) =>
      items.length ? ui.table(columns, items) : h("p.muted", `No ${kind}.`);
    return ui.card(title, await ui.paged(load, render));
  };
  const updated = ["Updated", (each) => ui.time(each.updated_at), "number wide"];
  return Promise.all([
    listing("Files", "files", [
      ["Path", (file) => opener(fileName(file.path), { file: file.path }), "wrapped"],
      ["Size", (file) => bytes(file.bytes), "number"],
      updated,
    ]),
    listing("Records", "records", [
      ["Id", ({ id }) => opener(asText(id), { record: id }), "wrapped"],
      ["Collection", (record) => asText(record.collection)],
      updated,
    ]),
  ]);
}

function passage(
  { path: file, id, text, snippet, snippet_line, line, page, sheet, slide },
  opener,
) {
  const at = snippet_line ?? line;
  const place = [
    page && `page ${page}`,
    sheet && `sheet ${sheet}`,
    slide && `slide ${slide}`,
    text && `line ${at}`,
  ];
  return h(
    "div.stack.tight",
    file ? opener(fileName(file), { file, line: at }) : opener(asText(id), { record: id }),
    file && h("small", asText(place.filter(Boolean).join(" · "))),
    ui.prose(clip(snippet ?? text, 600)),
  );
}

function recordView({ content, collection, kind, tags, scope, source, version }) {
  const about = Object.entries({ collection, kind, tags, scope, source, version });
  return [ui.value(content), ui.section("About it", ui.facts(about))];
}
