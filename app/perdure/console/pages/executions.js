// Searching executions. The filters are kept in the address, so a search can be shared.

import { get, path, queryOf } from "../lib/api.js";
import { fill, h, painter } from "../lib/dom.js";
import { ago, count, definitionOf, duration, money, tokens } from "../lib/format.js";
import { asText } from "../lib/json.js";
import { coalesced, poll } from "../lib/live.js";
import { may } from "../lib/session.js";
import { definitionFilter } from "../parts/pickers.js";
import { offerRetryOfFailed } from "../parts/retry-failed.js";
import * as ui from "../parts/widgets.js";

const PAGE = 50;
const STATUSES = ["queued", "running", "waiting", "completed", "failed", "cancelled"];
const PERIODS = [
  ["", "Any time"],
  ["1", "Last hour"],
  ["24", "Last day"],
  ["168", "Last week"],
];
const RATINGS = [
  ["", "Any feedback"],
  ["negative", "Rated down"],
  ["neutral", "Rated neutral"],
  ["positive", "Rated up"],
];
const took = (run) => run.ended_at && duration(new Date(run.ended_at) - new Date(run.created_at));
const link = ({ id, subject }) => h("a", { href: path`#/executions/${id}` }, asText(subject || id));
const name = (run) => [
  definitionOf(run) ?? run.route,
  run.agent_revision && `@${run.agent_revision}`,
];
const note = ({ error_code, retried_by, sentiment }) =>
  [error_code, retried_by && "retried", sentiment === "negative" && "rated down"]
    .filter(Boolean)
    .join(" · ");
const COLUMNS = [
  ["Status", (run) => ui.badge(run.status)],
  ["Input", (run) => [link(run), note(run) && h("small.note", note(run))], "subject"],
  ["Agent or flow", name, "wide"],
  ["Tokens", (run) => count(tokens(run.usage)), "wide number"],
  ["Cost", (run) => money(run.usage.cost_usd), "wide number"],
  ["Took", took, "wide number"],
  ["Created", (run) => ui.time(run.created_at), "number"],
];

export async function executions({ query, signal }) {
  const [results, trouble] = [h("div.stack"), h("div.outcome")];
  const paint = painter(results);
  let [filters, found, cursor, isExtended] = [query, [], null, false];

  /** The server may give a short page before the end, so this asks until it has a whole one. */
  async function load(from) {
    const asked = filters;
    const { hours, ...rest } = asked;
    const since = hours && new Date(Date.now() - hours * 3_600_000).toISOString();
    const [items, wanted] = [[], { ...rest, since, limit: PAGE }];
    for (let next = from; ;) {
      const page = await get("search/executions", { ...wanted, cursor: next }, signal);
      if (asked !== filters) return;
      items.push(...page.items);
      if ((next = page.next_cursor) && items.length < PAGE) continue;
      [found, cursor, isExtended] = [from ? [...found, ...items] : items, next, Boolean(from)];
      return paint([found, cursor, found.map((run) => ago(run.created_at))], render);
    }
  }

  const render = () => [
    found.length
      ? h("div.card.flush", ui.table(COLUMNS, found))
      : ui.empty("No executions", "Nothing matches."),
    cursor && ui.form(() => load(cursor), h("div.row", h("button", "Show more"))),
  ];

  async function search() {
    if (signal.aborted) return;
    history.replaceState(null, "", `#/executions?${queryOf(filters)}`);
    results.ariaBusy = "true";
    fill(trouble, await load().catch(ui.problem));
    results.ariaBusy = null;
  }
  const searchSoon = coalesced(search, 250);
  function onChange(values) {
    filters = Object.fromEntries(Object.entries(values).map(([name, text]) => [name, text.trim()]));
    searchSoon();
  }

  const [bar] = await Promise.all([buildFilters(query, onChange, signal), load()]);
  const isInUse = () => isExtended || results.contains(document.activeElement);
  poll(3000, signal, () => filters.q || isInUse() || load());
  const onclick = () => offerRetryOfFailed(filters, signal);
  const retry = may("run") && h("button", { onclick }, "Retry all that failed");
  return [ui.heading("Executions", retry), bar, trouble, results];
}

async function buildFilters(query, onChange, signal) {
  const choice = (name, label, options) =>
    ui.select({ name, "aria-label": label }, options, query[name]);
  const kinds = ["agent", "flow", "workflow"];
  const bar = ui.filterBar(
    onChange,
    ui.searchBox("q", "Search inputs, answers, history and actions' arguments", query.q),
    choice("status", "Status", [["", "Any status"], ...STATUSES.map((status) => [status, status])]),
    choice("hours", "Period", PERIODS),
    choice("feedback", "Feedback", RATINGS),
    await Promise.all(kinds.map((kind) => definitionFilter(kind, query[kind], signal))),
    query.agent_version && ui.searchBox("agent_version", "Version", query.agent_version),
    [ui.searchBox("user", "User", query.user), ui.searchBox("session", "Session", query.session)],
  );
  bar.classList.add("many");
  return bar;
}
