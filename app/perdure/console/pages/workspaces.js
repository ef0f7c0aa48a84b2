// Workspaces, and the files and records in one. A file is shown as text, whatever its type.

import { get, path, request } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { bytes, clip, count } from "../lib/format.js";
import { asText } from "../lib/json.js";
import * as ui from "../parts/widgets.js";

const PREVIEW_CHARS = 200_000;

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
  const viewer = h("div.viewer", { tabindex: -1 });
  let latest;
  async function show(title, content) {
    const asked = (latest = Promise.resolve(content).catch(ui.problem));
    const shown = await asked;
    if (asked !== latest) return;
    fill(viewer, ui.card(asText(title), shown)).focus();
  }
  const opener = (title, load) =>
    h("button.link", { onclick: () => show(title, load()) }, asText(title));
  const openFile = (file) => opener(file, () => preview(root, file, signal));
  const openRecord = (id) =>
    opener(id, () => get(root + path`/records/${id}`, {}, signal).then(recordView));

  const listing = (kind, columns) =>
    ui.paged(
      (cursor) => get(`${root}/${kind}`, { cursor, limit: 50 }, signal),
      (items) => (items.length ? ui.table(columns, items) : h("p.muted", `No ${kind}.`)),
    );
  const [summary, files, records] = await Promise.all([
    get(root, {}, signal),
    listing("files", [
      ["Path", (file) => openFile(file.path), "subject"],
      ["Size", (file) => bytes(file.bytes), "number"],
      ["Updated", (file) => ui.time(file.updated_at), "number"],
    ]),
    listing("records", [
      ["Id", (record) => openRecord(record.id), "subject"],
      ["Collection", (record) => asText(record.collection)],
      ["Updated", (record) => ui.time(record.updated_at), "number"],
    ]),
  ]);

  const words = h("input", { type: "search", required: true });
  async function search() {
    const response = await request(`${root}/retrieve`, { body: { query: words.value }, signal });
    const passages = (await response.json()).items.map(({ path, id, text }) =>
      h("div", path ? openFile(path) : openRecord(id), ui.prose(clip(text, 600))),
    );
    await show("Best passages", passages.length ? passages : h("p.muted", "Nothing was found."));
  }

  fill(viewer, ui.empty("Nothing is open", "Choose a file or a record, or search."));
  if (query.file) show(query.file, preview(root, query.file, signal));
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
    h("div.halves", h("div.stack", ui.card("Files", files), ui.card("Records", records)), viewer),
  ];
}

function recordView({ content, collection, kind, tags, scope, source, version }) {
  const about = Object.entries({ collection, kind, tags, scope, source, version });
  return [ui.value(content), ui.section("About it", ui.facts(about))];
}

async function preview(root, file, signal) {
  const route = `${root}/files/${file.split("/").map(encodeURIComponent).join("/")}`;
  const { text, isWhole } = await head(await request(route, { signal }));
  async function download() {
    const content = await (await request(route)).arrayBuffer();
    const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
    h("a", { href, download: file.split("/").at(-1) }).click();
    URL.revokeObjectURL(href);
  }
  return [
    /[\0\ufffd]/.test(text.slice(0, 1000)) ? h("p.muted", "This is not text.") : ui.code(text),
    !isWhole && h("small", "Only its beginning is shown."),
    ui.form(download, h("div.row", h("button", "Download"))),
  ];
}

async function head(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let text = "";
  for (let chunk; !(chunk = await reader.read()).done;) {
    if ((text += chunk.value).length <= PREVIEW_CHARS) continue;
    await reader.cancel();
    return { text: text.slice(0, PREVIEW_CHARS), isWhole: false };
  }
  return { text, isWhole: true };
}
