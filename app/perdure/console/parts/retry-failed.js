// Retrying all that failed. The dialog counts them first, and retries none that was made since.

import { path, post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { coalesced } from "../lib/live.js";
import { definitionFilter } from "./pickers.js";
import { checkbox, filterBar, form, openDialog, problem, searchBox, select } from "./widgets.js";

const BATCH = 100;
const PERIODS = [
  ["1", "In the last hour"],
  ["24", "In the last day"],
  ["168", "In the last week"],
  ["", "At any time"],
];

/** `filters` are those of the page, and fill in the dialog's own. */
export async function offerRetryOfFailed(filters, signal) {
  const [inSessionLabel, inSession] = checkbox(
    "A failed turn's retry takes its place in its session",
    true,
  );
  const [said, refusals] = [h("div", { role: "status" }), h("ol.reviewed", { hidden: true })];
  const button = h("button.primary", { disabled: true }, "Retry");
  /** The request whose matches the button counts. */
  let counted = null;

  const count = coalesced(async () => {
    const { hours, ...named } = Object.fromEntries(new FormData(bar));
    const since = hours && new Date(Date.now() - hours * 3_600_000).toISOString();
    const given = Object.entries({ ...named, since }).map(([name, value]) => [name, value.trim()]);
    const wanted = Object.fromEntries(given.filter(([, value]) => value));
    try {
      const { matched, until } = await post("executions/retry", { ...wanted, dry_run: true });
      counted = { ...wanted, until };
      fill(
        said,
        `${plural(matched, "execution")} failed and ${matched === 1 ? "has" : "have"} not been retried.`,
      );
      fill(button, `Retry ${matched}`).disabled = !matched;
    } catch (error) {
      fill(said, problem(error));
    }
  }, 250);

  async function retry() {
    let [retried, matched, page] = [0, 0, null];
    fill(refusals);
    do {
      const body = {
        ...counted,
        in_session: inSession.checked,
        limit: BATCH,
        cursor: page?.next_cursor,
      };
      page = await post("executions/retry", body);
      [retried, matched] = [retried + page.retried, matched + page.matched];
      fill(said, `Retried ${retried} of ${matched}.`);
      refusals.append(...page.refused.map(refusal));
      refusals.hidden = !refusals.firstChild;
    } while (page.next_cursor && !page.is_throttled && dialog.open);
    if (page.is_throttled)
      said.append(" The tenant's limits stopped the rest, so try again later.");
    fill(button, "Retry").disabled = !page.is_throttled;
  }

  const kinds = ["agent", "flow", "workflow"];
  const bar = filterBar(
    () => count((button.disabled = true)),
    select({ name: "hours", "aria-label": "When they failed" }, PERIODS, filters.hours || "24"),
    searchBox("error_code", "Error code"),
    await Promise.all(kinds.map((kind) => definitionFilter(kind, filters[kind], signal))),
  );
  const about = h(
    "p.muted",
    "Each keeps its finished steps. One that would repeat a write is left alone.",
  );
  const close = h("button", { type: "button", onclick: () => dialog.close() }, "Close");
  const request = form(retry, inSessionLabel, said, refusals, h("div.row", button, close));
  const dialog = openDialog("Retry all that failed", signal, about, bar, request);
  count();
}

const refusal = ({ execution_id: id, error }) =>
  h("li", h("a.mono", { href: path`#/executions/${id}` }, id), ` ${error.message}`);
