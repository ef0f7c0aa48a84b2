// A page of inbox items as rows. No row ever moves or leaves: a resolved one stays, with its outcome.

import { fill, h } from "../lib/dom.js";
import { clip } from "../lib/format.js";
import { visible } from "../lib/json.js";
import { may } from "../lib/session.js";
import { isUnknownOutcome, kindOf, summaryOf, titleOf, verdictOf } from "./items.js";
import { time, tone } from "./widgets.js";

export const isSelectable = (item) =>
  item.kind === "approval" && item.status === "pending" && may("approve");

export class Queue {
  element = h("ul.queue", { "aria-label": "Items" });
  /** By id, in order: `{item, element, link, box}`. */
  rows = new Map();
  #chosen = null;
  #handlers;

  /** `handlers` has `addressOf(id)`, `onChoose(id, byKeyboard)` and `onSelect()`. */
  constructor(handlers) {
    this.#handlers = handlers;
  }

  get items() {
    return [...this.rows.values()].map((row) => row.item);
  }

  get selected() {
    return this.items.filter((item) => isSelectable(item) && this.rows.get(item.id).box.checked);
  }

  clear() {
    this.rows.clear();
    fill(this.element);
  }

  /** Brings an item's row up to date, or adds one at the end. */
  put(item) {
    const row = this.rows.get(item.id) ?? this.#add(item);
    if (row.item?.status === item.status) return;
    if (row.item && item.status === "pending") return; // an older read
    row.item = item;
    const isOpen = item.status === "pending";
    const label = (isUnknownOutcome(item) || item.kind !== "approval") && kindOf(item);
    const user = item.user && visible(item.user);
    const about = [label, user, !item.title && summaryOf(item)].filter(Boolean).join(" · ");
    row.element.dataset.status = item.status;
    row.box.disabled = !isSelectable(item);
    row.box.checked &&= isOpen;
    row.box.ariaLabel = `Select ${clip(titleOf(item), 80)}`;
    const shade = isOpen ? isUnknownOutcome(item) && "bad" : tone(item.status);
    fill(
      row.link,
      h("strong", clip(titleOf(item), 120)),
      h("span", { "data-tone": shade }, isOpen ? about || summaryOf(item) : verdictOf(item)),
      time(item.resolved_at ?? item.created_at),
    );
  }

  /** Only the chosen row is a stop for Tab, so that the item is one press away from any row. */
  mark(id) {
    this.#chosen = id;
    const stop = this.rows.has(id) ? id : this.rows.keys().next().value;
    for (const [each, { link, box }] of this.rows) {
      link.ariaCurrent = each === id ? "true" : null;
      link.tabIndex = box.tabIndex = each === stop ? 0 : -1;
    }
  }

  /** The item `step` rows from the chosen one. */
  findNeighbour(step) {
    const { items } = this;
    return items[items.findIndex((item) => item.id === this.#chosen) + step];
  }

  /** The first open item after the chosen one. It never wraps round to the oldest. */
  findNextOpen() {
    const { items } = this;
    const later = items.slice(items.findIndex((item) => item.id === this.#chosen) + 1);
    return later.find((item) => item.status === "pending");
  }

  select(isWanted) {
    for (const { item, box } of this.rows.values()) box.checked = isSelectable(item) && isWanted;
    this.#handlers.onSelect();
  }

  #add({ id }) {
    const { addressOf, onChoose, onSelect } = this.#handlers;
    const onclick = (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      onChoose(id, event.detail === 0);
    };
    const link = h("a", { href: addressOf(id), onclick, tabindex: -1 });
    const box = h("input", { type: "checkbox", onchange: onSelect, tabindex: -1 });
    const row = { link, box, element: h("li", h("label", { hidden: !may("approve") }, box), link) };
    this.rows.set(id, row);
    this.element.append(row.element);
    return row;
  }
}
