// The inbox: a page of items beside the chosen one. The address holds the filters, the page and the
// item. Only the operator changes which item is shown.

import { get, path, queryOf } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { coalesced, onInboxChange } from "../lib/live.js";
import { may } from "../lib/session.js";
import { steady } from "../lib/steady.js";
import { reviewTogether } from "../parts/bulk.js";
import { itemContext } from "../parts/item-context.js";
import { definitionFilter } from "../parts/pickers.js";
import { question, readItems } from "../parts/question.js";
import { Queue, isSelectable } from "../parts/queue.js";
import {
  announce,
  empty,
  filterBar,
  heading,
  problem,
  searchBox,
  select,
} from "../parts/widgets.js";

const PAGE = 50;
const MOST_AT_ONCE = 1000;
const FILTERS = ["q", "action", "agent", "user", "execution_id"];
const VIEWS = {
  waiting: { title: "Waiting", query: { status: "pending" } },
  unknown: { title: "Unknown outcomes", query: { status: "pending", outcome_unknown: true } },
  history: { title: "History", query: { order: "resolved" } },
};
const ORDERS = [
  ["", "Oldest first"],
  ["newest", "Newest first"],
];
/** Where the list and the item do not fit side by side. As in layout.css. */
const narrow = matchMedia("(max-width: 860px)");

export async function inbox({ name, query, signal }) {
  const page = new InboxPage(query, await definitionFilter("agent", query.agent, signal), signal);
  await page.load(name);
  return page.elements;
}

class InboxPage {
  /** The filters, `view`, `order`, and in `pages` the cursors that led to this page. */
  #query;
  #signal;
  #chosen = null;
  #card = null;
  #viewing = null;
  /** The latest reply to the list's query. */
  #page = { items: [], total: 0, next_cursor: null };
  /** Whether the query has changed, so that the next reply replaces the rows. */
  #isStale = true;
  #queue = new Queue({
    addressOf: (id) => this.#address(id),
    onChoose: (id, byKeyboard) => this.#choose(id, byKeyboard || narrow.matches),
    onSelect: () => this.#showTools(),
  });
  #tabs = new Map(Object.keys(VIEWS).map((view) => [view, h("a")]));
  #detail = h("div.stack.detail");
  #nothing = h("div.outcome");
  #count = h("span.muted", { role: "status" });
  #all = h("input", { type: "checkbox", "aria-label": "Select all on this page" });
  #tools = {
    review: h("button.link", { onclick: () => this.#review(this.#queue.selected) }),
    reviewAll: h("button.link", { onclick: () => this.#reviewAll() }),
    news: h("button.link", { onclick: () => this.#search(this.#query) }),
    previous: h("button", { onclick: () => this.#turn(-1), "aria-label": "Previous page" }, "‹"),
    next: h("button", { onclick: () => this.#turn(1), "aria-label": "Next page" }, "›"),
  };
  #refresh = coalesced(() => this.#update().catch((error) => this.#fail(error)), 250);

  constructor(query, agentFilter, signal) {
    this.#query = { ...query, view: Object.hasOwn(VIEWS, query.view) ? query.view : undefined };
    this.#signal = signal;
    this.#all.onchange = () => this.#queue.select(this.#all.checked);
    const { review, reviewAll, news, previous, next } = this.#tools;
    const all = h("label", { hidden: !may("approve") || this.#view === "history" }, this.#all);
    const bar = h(
      "div.queue-bar",
      all,
      h("div.row", this.#count, review, reviewAll, news),
      previous,
      next,
    );
    const list = h("div.card.flush.listing", bar, this.#queue.element, this.#nothing);
    const tabs = h("nav.switcher", { "aria-label": "Views" }, [...this.#tabs.values()]);
    this.elements = h(
      "div.inbox",
      heading("Inbox", tabs),
      this.#buildFilters(agentFilter),
      h("div.split", list, this.#detail),
    );
    onInboxChange(signal, this.#refresh);
    addEventListener("keydown", (event) => this.#onKey(event), { signal });
    addEventListener("shown", () => this.#reveal(), { signal });
  }

  async load(id) {
    this.#chosen = id;
    await this.#update();
    if (id) await this.#choose(id);
  }

  get #view() {
    return this.#query.view ?? "waiting";
  }

  get #cursors() {
    return this.#query.pages?.split("-") ?? [];
  }

  get #filters() {
    return Object.fromEntries(FILTERS.map((name) => [name, this.#query[name]?.trim()]));
  }

  /** What the API is asked for, on any page. */
  get #wanted() {
    return { ...this.#filters, order: this.#query.order, ...VIEWS[this.#view].query };
  }

  #address(id, query = this.#query) {
    return `${id ? path`#/inbox/${id}` : "#/inbox"}?${queryOf(query)}`.replace(/\?$/, "");
  }

  #buildFilters(agentFilter) {
    const { q, action, user, execution_id: execution, order } = this.#query;
    return filterBar(
      (values) => this.#search({ ...values, view: this.#query.view }),
      searchBox("q", "Search arguments, prompts and inputs", q),
      [searchBox("action", "Action", action), agentFilter],
      searchBox("user", "User", user),
      execution && searchBox("execution_id", "Execution", execution),
      this.#view !== "history" && select({ name: "order", "aria-label": "Order" }, ORDERS, order),
    );
  }

  #search(query) {
    [this.#query, this.#isStale] = [query, true];
    this.#choose(null);
    this.#refresh();
  }

  #turn(step) {
    if (this.#isStale || (step > 0 && !this.#page.next_cursor)) return;
    const cursors =
      step > 0 ? [...this.#cursors, this.#page.next_cursor] : this.#cursors.slice(0, -1);
    this.#search({ ...this.#query, pages: cursors.join("-") || undefined });
  }

  async #update() {
    const [query, signal, queue] = [this.#query, this.#signal, this.#queue];
    const [page, unknown] = await Promise.all([
      get("inbox", { ...this.#wanted, cursor: this.#cursors.at(-1), limit: PAGE }, signal),
      get("inbox", { ...VIEWS.unknown.query, limit: 1 }, signal),
    ]);
    const isListed = new Set(page.items.map((item) => item.id));
    const open = this.#isStale ? [] : queue.items.filter((item) => item.status === "pending");
    const watched = new Set(open.map((item) => item.id));
    if (this.#card?.mayChange()) watched.add(this.#chosen);
    const others = await readItems(
      [...watched].filter((id) => !isListed.has(id)),
      signal,
    );
    if (query !== this.#query) return;

    if (this.#isStale) queue.clear();
    [this.#page, this.#isStale] = [page, false];
    for (const item of [...others, ...page.items]) this.#show(item);
    for (const item of this.#listAppendable()) queue.put(item);
    queue.mark(this.#chosen);
    if (!this.#chosen && !narrow.matches && queue.items.length) this.#choose(queue.items[0].id);
    this.#showTabs(unknown.total);
    this.#showTools();
  }

  /** The page's new items that belong below the rows. One that belongs above would move them. */
  #listAppendable() {
    const { rows } = this.#queue;
    const { items } = this.#page;
    const last = items.findLastIndex((item) => rows.has(item.id));
    const isGrowingUpwards = Boolean(this.#wanted.order) && rows.size > 0;
    if (last >= 0 || !isGrowingUpwards) return items.slice(last + 1);
    const time = (item) => (this.#view === "history" ? item.resolved_at : item.created_at);
    return items.filter(
      (item) => Date.parse(time(item)) < Date.parse(time(this.#queue.items.at(-1))),
    );
  }

  #show(item) {
    if (this.#queue.rows.has(item.id)) this.#queue.put(item);
    if (item.id === this.#chosen) this.#card?.update(item);
  }

  #showTabs(unknown) {
    for (const [view, tab] of this.#tabs) {
      const filters = view === "unknown" ? {} : this.#filters;
      tab.href = this.#address(null, { ...filters, view: view !== "waiting" && view });
      tab.ariaCurrent = view === this.#view ? "true" : null;
      fill(tab, VIEWS[view].title, view === "unknown" && unknown > 0 && h("span.alarm", unknown));
    }
  }

  #showTools() {
    const { items, total, next_cursor } = this.#page;
    const { rows, selected } = this.#queue;
    const { review, reviewAll, news, previous, next } = this.#tools;
    const unseen = items.filter((item) => !rows.has(item.id)).length;
    const open = this.#queue.items.filter(isSelectable).length;
    const page = this.#cursors.length > 0 && ` · page ${this.#cursors.length + 1}`;
    const offer = (button, text) => (fill(button, text).hidden = !text);
    fill(this.#count, plural(total, "item"), page).hidden = selected.length > 0;
    this.#all.checked = open > 0 && selected.length === open;
    offer(review, selected.length > 0 && `Decide ${selected.length}…`);
    const most =
      total > MOST_AT_ONCE ? `the first ${plural(MOST_AT_ONCE, "item")}` : `all ${total}`;
    offer(reviewAll, this.#all.checked && total > open && `or ${most}…`);
    offer(news, unseen > 0 && !selected.length && `Show ${unseen} new`);
    [previous.disabled, next.disabled] = [!page, !next_cursor];
    fill(this.#nothing, rows.size === 0 && this.#explainEmptiness());
  }

  #explainEmptiness() {
    if (this.#cursors.length) return empty("Nothing more", "Go back to the previous page.");
    if (Object.values(this.#filters).some(Boolean))
      return empty("Nothing matches", "Try fewer filters.");
    if (this.#view === "history")
      return empty("No decisions yet", "They are listed here, latest first.");
    if (this.#view === "unknown")
      return empty("No unknown outcomes", "Every write is accounted for.");
    return empty("Nothing is waiting", "Approvals and questions appear here as they come.");
  }

  #fail(error) {
    if (this.#signal.aborted) return;
    this.#queue.clear();
    fill(this.#nothing, problem(error));
    if (error.mayPass) setTimeout(this.#refresh, 3000);
  }

  /** Shows an item, or none. With `takesFocus`, the operator has opened it and not merely passed it. */
  async #choose(id, takesFocus = false) {
    if (this.#signal.aborted) return;
    // On a phone the item replaces the list, and Back should lead to the list.
    const isNewScreen = narrow.matches && id && !this.#chosen;
    history[isNewScreen ? "pushState" : "replaceState"](null, "", this.#address(id));
    const isShown = id === this.#chosen && this.#card;
    this.#chosen = id;
    this.#queue.mark(id);
    this.elements.classList.toggle("has-item", Boolean(id));
    if (!isShown) await this.#open(id);
    if (takesFocus) this.#detail.querySelector("h2")?.focus();
  }

  async #open(id) {
    this.#viewing?.abort();
    [this.#viewing, this.#card] = [new AbortController(), null];
    const signal = AbortSignal.any([this.#signal, this.#viewing.signal]);
    const back = id && h("a.back", { href: this.#address(null) }, "‹ All items");
    fill(this.#detail, back);
    if (!id) return;
    try {
      const listed = this.#page.items.find((item) => item.id === id);
      const known = this.#queue.rows.get(id)?.item;
      const isCurrent = listed && listed.status === known?.status;
      const item = isCurrent ? listed : await get(path`inbox/${id}`, {}, signal);
      if (signal.aborted) return;
      const onResolved = (resolved) => this.#queue.rows.has(id) && this.#queue.put(resolved);
      const makeNext = this.#view !== "history" && (() => this.#buildNextButton());
      this.#card = question(item, signal, { onResolved, makeNext });
      fill(this.#detail, back, this.#card.element, may("read") && itemContext(item, signal));
    } catch (error) {
      if (!signal.aborted) fill(this.#detail, back, problem(error));
    }
  }

  #buildNextButton() {
    const onclick = async () => {
      const next = this.#queue.findNextOpen();
      if (!next)
        return this.#page.next_cursor ? this.#turn(1) : announce("That was the last item.");
      await this.#choose(next.id, true);
      this.#reveal();
    };
    return steady(h("button", { onclick }, "Next item"));
  }

  /** Scrolls the list, and nothing else, to the chosen row. */
  #reveal() {
    const [list, row] = [this.#queue.element, this.#queue.rows.get(this.#chosen)?.element];
    if (!row) return;
    const lowest = row.offsetTop + 2 * row.offsetHeight - list.clientHeight;
    list.scrollTop = Math.min(Math.max(list.scrollTop, lowest), row.offsetTop);
  }

  #review(items) {
    reviewTogether(items, this.#signal, this.#refresh);
  }

  async #reviewAll() {
    const query = { ...this.#wanted, kind: "approval", limit: MOST_AT_ONCE };
    this.#review((await get("inbox", query, this.#signal)).items);
  }

  #onKey(event) {
    const { key, target } = event;
    const isTyping = target.matches("input:not([type=checkbox]), select, textarea");
    if (event.ctrlKey || event.metaKey || event.altKey || isTyping || target.closest("dialog"))
      return;
    const arrows = this.#queue.element.contains(target) ? { ArrowDown: 1, ArrowUp: -1 } : {};
    const step = { j: 1, k: -1, ...arrows }[key];
    const neighbour = step && this.#queue.findNeighbour(step);
    if (neighbour) {
      this.#choose(neighbour.id, narrow.matches);
      this.#queue.rows.get(neighbour.id).link.focus();
    } else if (key === "x") this.#queue.rows.get(this.#chosen)?.box.click();
    else if (key === "/") this.elements.querySelector("[name=q]").focus();
    else if (!step) return;
    event.preventDefault();
  }
}
