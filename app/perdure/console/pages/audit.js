// Who changed what, newest first.

import { get, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { asText } from "../lib/json.js";
import { empty, heading, paged, table, time } from "../parts/widgets.js";

function subject({ subject, details }) {
  const name = asText(details.name ?? details.action ?? details.kind ?? subject);
  const href = details.execution_id && path`#/executions/${details.execution_id}`;
  return h(href ? "a" : "span", { href, title: subject }, name);
}

function rest({ details: { name, action, kind, execution_id, ...others } }) {
  const said = Object.entries(others).filter(([, value]) => value && value.length !== 0);
  return said.map(([key, value]) => asText(`${key}: ${[value].flat().join(", ")}`)).join(" · ");
}

const COLUMNS = [
  ["Who", (entry) => h("span", { title: entry.actor_id }, asText(entry.actor))],
  ["Did", (entry) => h("span.mono", entry.action)],
  ["To", subject, "subject"],
  ["Details", rest, "wide muted"],
  ["When", (entry) => time(entry.at), "number"],
];

export async function audit({ signal }) {
  const render = (entries) =>
    entries.length
      ? h("div.card.flush", table(COLUMNS, entries))
      : empty("Nothing yet", "Changes to keys and definitions, and decisions, are listed here.");
  return [heading("Audit"), await paged((cursor) => get("audit", { cursor }, signal), render)];
}
