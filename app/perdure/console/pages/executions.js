// Searching executions. The filters are kept in the address, so a search can be shared.

import { get, path, queryOf } from "../lib/api.js";
import { fill, h, painter } from "../lib/dom.js";
import { ago, count, definitionOf, duration, money, tokens } from "../lib/format.js";
import { asText } from "../lib/json.js";
import { coalesced, poll } from "../lib/live.js";
import { badge, empty, form, heading, problem, select, table, time } from "../parts/widgets.js";

const STATUSES = ["queued", "running", "waiting", "completed", "failed", "cancelled"];
const PERIODS = [
  ["", "Any time"],
  ["1", "Last hour"],
  ["24", "Last day"],
  ["168", "Last week"],
];
const took = (run) => run.ended_at && duration(new Date(run.ended_at) - new Date(run.created_at));
const link = ({ id, subject }) => h("a", { href: path`#/executions/${id}` }, asText(subject || id));
const COLUMNS = [
  ["Status", (run) => badge(run.status)],
  ["Input", link, "subject"],
  ["Agent or flow", (run) => definitionOf(run) ?? "–", "wide"],
  ["Route", (run) => run.route, "wide muted"],
  ["Tokens", (run) => count(tokens(run.usage)), "wide number"],
  ["Cost", (run) => money(run.usage.cost_usd), "wide number"],
  ["Took", took, "wide number"],
  ["Created", (run) => time(run.created_at), "number"],
];

export async function executions({ query, signal }) {
  const [results, trouble] = [h("div.stack"), h("div.outcome")];
  const paint = painter(results);
  let [found, cursor, isExtended] = [[], null, false];

  const text = (name, label) =>
    h("input", {
      name,
      type: "search",
      placeholder: label,
      "aria-label": label,
      value: query[name],
    });
  const statuses = [["", "Any status"], ...STATUSES.map((status) => [status, status])];
  const filters = h(
    "form.filters",
    { role: "search", onsubmit: (event) => event.preventDefault(), oninput: () => search() },
    text("q", "Search inputs, answers and metadata"),
    select({ name: "status", "aria-label": "Status" }, statuses, query.status),
    select({ name: "hours", "aria-label": "Period" }, PERIODS, query.hours),
    [text("agent", "Agent"), text("flow", "Flow"), text("workflow", "Workflow")],
    [text("user", "User"), text("session", "Session")],
  );
  const chosen = () => Object.fromEntries(new FormData(filters));

  async function load(from) {
    const { hours, ...rest } = chosen();
    const since = hours && new Date(Date.now() - hours * 3_600_000).toISOString();
    const page = await get(
      "search/executions",
      { ...rest, since, cursor: from, limit: 50 },
      signal,
    );
    if (`${queryOf({ hours, ...rest })}` !== `${queryOf({ hours: "", ...chosen() })}`) return;
    found = from ? [...found, ...page.items] : page.items;
    [cursor, isExtended] = [page.next_cursor, Boolean(from)];
    paint([found, cursor, found.map((run) => ago(run.created_at))], render);
  }

  function render() {
    const hint = cursor ? "Older ones have not been searched yet." : "Nothing matches.";
    return [
      found.length ? h("div.card.flush", table(COLUMNS, found)) : empty("No executions", hint),
      cursor && form(() => load(cursor), h("div.row", h("button", "Look further back"))),
    ];
  }

  const search = coalesced(async () => {
    if (signal.aborted) return;
    history.replaceState(null, "", `#/executions?${queryOf(chosen())}`);
    fill(trouble, await load().catch(problem));
  }, 250);

  await load();
  poll(3000, signal, () => isExtended || results.contains(document.activeElement) || load());
  return [heading("Executions"), filters, trouble, results];
}
