// Controls that offer the names which the server knows.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { may } from "../lib/session.js";
import { searchBox, select } from "./widgets.js";

/** A filter by `agent`, `flow` or `workflow`. It is hidden if there is none to choose. */
export async function definitionFilter(kind, chosen, signal) {
  const label = `${kind[0].toUpperCase()}${kind.slice(1)}`;
  if (!may("read")) return searchBox(kind, label, chosen);
  const { items } = await get(`${kind}s`, { limit: 1000 }, signal);
  // An address may name one revision, or a definition that has been retired.
  const names = new Set([...items.map(({ name }) => name), chosen].filter(Boolean));
  const options = [["", `Any ${kind}`], ...[...names].map((name) => [name, name])];
  return select({ name: kind, "aria-label": label, hidden: !names.size }, options, chosen);
}

/** Gives an input for a model's alias, and the list that suggests those used in the last 30 days. */
export function modelInput(placeholder, signal) {
  const list = h("datalist", { id: `models-${Math.random()}` });
  get("usage", { by: "model", interval: "month" }, signal).then(({ items }) => {
    const aliases = new Set(items.map(({ name }) => name).filter(Boolean));
    list.append(...[...aliases].map((value) => h("option", { value })));
  });
  return [h("input", { placeholder, list: list.id, autocomplete: "off" }), list];
}
