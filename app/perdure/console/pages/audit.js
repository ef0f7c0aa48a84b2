// Who changed what, newest first. The filters are kept in the address.

import { get, path, queryOf } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { asText } from "../lib/json.js";
import { coalesced } from "../lib/live.js";
import { isEdited, summaryOf, titleOf } from "../parts/items.js";
import { readItems } from "../parts/question.js";
import * as ui from "../parts/widgets.js";

const ACTIONS = [
  ["", "Any change"],
  ["inbox", "Decisions"],
  ["inbox.approved", "Approvals"],
  ["inbox.denied", "Denials"],
  ["key", "Keys"],
  ...["agent", "flow", "action", "skill", "schedule", "execution", "session", "user"].map(
    (kind) => [kind, `${kind[0].toUpperCase()}${kind.slice(1)}s`],
  ),
];
const isDecision = (entry) => entry.action.startsWith("inbox.");

/** An entry holds no arguments, so a decision is described by its item, for as long as that is kept. */
function subject({ subject, details, item }) {
  if (item) return h("a", { href: path`#/inbox/${item.id}?view=history` }, titleOf(item));
  const name = asText(details.name ?? details.action ?? details.kind ?? subject);
  return h("span", { title: subject }, name);
}

function rest({ details: { name, action, kind, execution_id, edited, ...others }, item }) {
  const said = Object.entries(others).filter(([, value]) => value && value.length !== 0);
  const asked = item && isEdited(item) && summaryOf({ arguments: item.original_arguments });
  const parts = [
    item && summaryOf(item),
    asked ? `edited from ${asked}` : edited && "edited",
    item?.reason && asText(`reason: ${item.reason}`),
    ...said.map(([key, value]) => asText(`${key}: ${[value].flat().map(asText).join(", ")}`)),
  ];
  return parts.filter(Boolean).map((part) => h("div.muted", part));
}

const COLUMNS = [
  ["When", (entry) => ui.exactTime(entry.at), "muted"],
  ["Who", (entry) => h("span", { title: entry.actor_id }, asText(entry.actor))],
  ["Did", (entry) => h("span.mono", entry.action)],
  ["To", (entry) => [subject(entry), rest(entry)], "wrapped"],
];

export async function audit({ query, signal }) {
  const results = h("div");
  let filters = query;

  async function load(cursor) {
    const { q, actor, action, since, until } = filters;
    const utc = (local) => Date.parse(local) && new Date(local).toISOString();
    const wanted = { q, actor: actor?.trim(), action, since: utc(since), until: utc(until) };
    const page = await get("audit", { ...wanted, cursor, limit: 50 }, signal);
    const items = await readItems(
      page.items.filter(isDecision).map((each) => each.subject),
      signal,
    );
    for (const entry of page.items) entry.item = items.find(({ id }) => id === entry.subject);
    return page;
  }
  function render(entries) {
    if (entries.length) return h("div.card.flush.stacked", ui.table(COLUMNS, entries));
    return Object.values(filters).some(Boolean)
      ? ui.empty("Nothing matches", "Try fewer filters.")
      : ui.empty("Nothing yet", "Changes to keys and definitions, and decisions, are listed here.");
  }
  const search = coalesced(async () => {
    if (signal.aborted) return;
    history.replaceState(null, "", `#/audit?${queryOf(filters)}`);
    fill(results, await ui.paged(load, render).catch(ui.problem));
  }, 250);

  const moment = (name, label) =>
    h(
      "label.affixed",
      h("span", label),
      h("input", { name, type: "datetime-local", value: query[name] }),
    );
  const onChange = (values) => search((filters = values));
  const bar = ui.filterBar(
    onChange,
    ui.searchBox("q", "Search changes and decisions", query.q),
    ui.searchBox("actor", "Who", query.actor),
    ui.select({ name: "action", "aria-label": "Kind of change" }, ACTIONS, query.action),
    [moment("since", "From"), moment("until", "Until")],
  );
  fill(results, await ui.paged(load, render));
  return [ui.heading("Audit"), bar, results];
}
